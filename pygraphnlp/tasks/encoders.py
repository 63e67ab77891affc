"""Pretrained encoders, from the Hugging Face hub or a folder."""

import contextlib
from pathlib import Path
from typing import Any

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


def longest_input(tokenizer: Any, model: Any) -> int:
    """In tokens. RoBERTa and its kin keep two positions for padding."""
    return min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 514) - 2)
