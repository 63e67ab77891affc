"""Pretrained encoders, from the Hugging Face hub or a folder."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
import transformers


def _load(name: str, loader: Any, cached: bool, config_changes: dict[str, Any]) -> tuple[Any, Any]:
    """Where files or weights are missing, transformers makes up an empty tokenizer or random layers. We refuse."""
    options = {"trust_remote_code": False, "local_files_only": cached}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ValueError("it has no tokenizer files")
    model, report = loader.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **options, **config_changes
    )
    if getattr(model, "pooler", None) is not None:
        model.pooler = None  # unused, and random where the checkpoint has none
    absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    body = set(model.base_model.parameters())
    for key, parameter in model.named_parameters():
        if key in absent and parameter in body:
            raise ValueError(f"its weights have no {key} of the shape that its config gives")
    return tokenizer, model


def load_encoder(name: str, language_model: bool = False, **config_changes: Any) -> tuple[Any, Any]:
    """The tokenizer and the model, bare or with its masked-word head, in float32. None of their code is run.

    A copy in the cache is used without asking the hub, which is slow when the network is.
    """
    loader = transformers.AutoModelForMaskedLM if language_model else transformers.AutoModel
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the checkpoint's heads, which we leave out on purpose
    logging.disable_progress_bar()
    try:
        with contextlib.suppress(Exception):
            return _load(name, loader, True, config_changes)
        if had_bars and not Path(name).is_dir():
            logging.enable_progress_bar()  # for the download
        return _load(name, loader, False, config_changes)
    except Exception as error:  # each library below transformers has errors of its own for a damaged file
        cause = str(error).strip().partition("\n")[0].partition(" This file can still be loaded")[0]
        if "kind of AutoModel: AutoModelForMaskedLM" in cause:
            raise ValueError(f"{name!r} is not a masked language model: choose an encoder like BERT") from error
        raise OSError(
            f"cannot load the encoder {name!r}. It must be a folder, or a name on huggingface.co, "
            f"from where its first use downloads it. ({cause})"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def set_tuning(model: Any, tuning: str) -> None:
    """Leaves trainable none of the encoder ("frozen"), low-rank adapters ("lora") or all of it ("full")."""
    model.requires_grad_(tuning == "full")
    if tuning == "lora":
        from peft import LoraConfig, inject_adapter_in_model  # slow to import

        inject_adapter_in_model(LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"), model)


def tune_top_layers(model: Any, count: int | Literal["all"]) -> None:
    """Freezes the embeddings and every layer but the last `count`. A head stays trainable."""
    if count == "all":
        return
    depth = model.config.num_hidden_layers
    lists = [module for module in model.base_model.modules() if isinstance(module, torch.nn.ModuleList)]
    layers = next((modules for modules in lists if len(modules) == depth), None)
    if layers is None:
        raise ValueError(f"the layers of {model.name_or_path!r} cannot be tuned apart: set tuned_layers=all")
    tuned = layers[max(0, depth - count) :]
    model.base_model.requires_grad_(False)
    tuned.requires_grad_(True)
    # Frozen layers cannot overfit, and on a CPU their dropout is a tenth of the time.
    for module in set(model.base_model.modules()) - set(tuned.modules()):
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0


def by_length(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Indices in groups of about one length, each of which fits `budget` when padded."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (len(group) + 1) * lengths[index] > budget:
            yield group
            group = []
        group.append(index)
    if group:
        yield group


def longest_input(tokenizer: Any, model: Any) -> int:
    """In tokens. RoBERTa and its kin keep two positions for padding."""
    return min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 514) - 2)


def choose_device(device: str | torch.device | None) -> torch.device:
    chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("this torch sees no CUDA device: use the CPU")
    return chosen


def _uses_bfloat16(device: torch.device, precision: str) -> bool:
    """A `precision` of "auto" is bfloat16 where the processor has instructions for it, and so is faster."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=_uses_bfloat16(device, precision))


def cast_for_prediction(model: torch.nn.Module, device: torch.device, precision: str) -> None:
    """Rounds once the weights that `autocast` would round on every call."""
    if _uses_bfloat16(device, precision):
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                module.bfloat16()
