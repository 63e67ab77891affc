"""Pretrained encoders, from the Hugging Face hub or a folder."""

from typing import Any

import torch
import transformers


def load_encoder(name: str, **config_changes: Any) -> tuple[Any, Any]:
    """The tokenizer and the bare model, in float32. No code from the hub or folder is run."""
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the checkpoint's heads, which we leave out on purpose
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        logging.disable_progress_bar()
        model = transformers.AutoModel.from_pretrained(
            name, trust_remote_code=False, dtype=torch.float32, **config_changes
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise OSError(
            f"cannot load the encoder {name!r}. It must be a folder, or a name on huggingface.co, "
            f"from where its first use downloads it. ({cause})"
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
    if getattr(model, "pooler", None) is not None:
        model.pooler = None  # unused, and random where the checkpoint has none
    return tokenizer, model


def set_tuning(model: Any, tuning: str) -> None:
    """Leaves trainable none of the encoder ("frozen"), low-rank adapters ("lora") or all of it ("full")."""
    model.requires_grad_(tuning == "full")
    if tuning == "lora":
        from peft import LoraConfig, inject_adapter_in_model  # slow to import

        inject_adapter_in_model(LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"), model)


def longest_input(tokenizer: Any, model: Any) -> int:
    """In tokens. RoBERTa and its kin keep two positions for padding."""
    return min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 514) - 2)


def choose_device(device: str | torch.device | None) -> torch.device:
    chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("this torch sees no CUDA device: use the CPU")
    return chosen
