"""Pretrained encoders, from the Hugging Face hub or a folder, and the pins that tie a trained model to its own."""

import dataclasses
import hashlib
import json
import pickle
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError
from torch import nn

from .model_folder import Pin

_PINS: ContextVar[Mapping[str, Pin]] = ContextVar("pins")
# What the libraries below transformers raise for a file that is missing or damaged.
_LOADING_ERRORS = (OSError, ValueError, LookupError, TypeError, RuntimeError, EOFError, SafetensorError)
# These change an encoder's output without changing the shape of a weight.
_SETTINGS_PINNED = ("num_attention_heads", "hidden_act")


@contextmanager
def pinned(pins: Mapping[str, Pin]) -> Iterator[None]:
    """Within this, `load_encoder` gives the very encoders that a model was trained with, or refuses.

    Args:
        pins: A saved model's `encoders`. An encoder that they do not name loads unchecked.
    """
    token = _PINS.set(pins)
    try:
        yield
    finally:
        _PINS.reset(token)


def pins_of(model: nn.Module) -> dict[str, Pin]:
    """What to save so that `pinned` can find a model's encoders again.

    Args:
        model: Among its modules are those that `load_encoder` returned.

    Returns:
        A pin for each. An encoder that is tuned whole has none for its weights, as the folder holds them.
    """
    pins = {}
    for module in model.modules():
        for key, pin in vars(module).get("_pins", {}).items():
            borrowed = not all(parameter.requires_grad for parameter in module.parameters())
            pins[key] = pin if borrowed else dataclasses.replace(pin, weights=None)
    return pins


def load_encoder(name: str, language_model: bool = False, **config_changes: Any) -> tuple[Any, Any]:
    """Loads an encoder in float32, and runs none of its code.

    A copy in the cache is used without asking the hub, which is slow when the network is.

    Args:
        name: A name on the hub, or a folder.
        language_model: Keep the masked-word head.
        **config_changes: Such as `num_hidden_layers=1`.

    Returns:
        The tokenizer and the model.
    """
    variant = {"language_model": True, **config_changes} if language_model else config_changes
    key = " ".join([name, *(f"{setting}={value}" for setting, value in sorted(variant.items()))])
    wanted = _PINS.get({}).get(key)
    failure: Exception | None = None
    mismatch = None
    for revision, is_local in _sources(name, wanted):
        options = {"revision": revision, "local_files_only": is_local, "trust_remote_code": False}
        try:
            with _quiet(show_download=not is_local):
                tokenizer, model, made_up = _load(name, language_model, options, config_changes)
        except _Unsuitable as error:
            raise ValueError(str(error)) from None
        except _LOADING_ERRORS as error:
            failure = error
            continue
        weights = _weights_digest(model, made_up) if wanted is None or wanted.weights else None
        found = Pin(_commit(name, revision), weights, _tokenizer_digest(tokenizer))
        if wanted is None or not (mismatch := wanted.difference(found)):
            model._pins = {key: wanted or found}
            return tokenizer, model
    if wanted and mismatch:
        place = f"the folder {Path(name).absolute()}" if Path(name).is_dir() else "the copy at hand"
        remedy = f"revision {wanted.revision}" if wanted.revision else "the original"
        raise ValueError(
            f"this model was trained with another encoder called {name!r}: {place} differs in its {mismatch}. "
            f"Make {remedy} available under that name, or train again."
        )
    cause = str(failure).strip().partition("\n")[0]
    raise OSError(
        f"cannot load the encoder {name!r}. It must be a folder, or a name on huggingface.co, "
        f"from where its first use downloads it. ({cause})"
    ) from failure


def longest_input(tokenizer: Any, model: Any) -> int:
    """The most tokens that an encoder takes. RoBERTa and its kin keep two positions for padding."""
    return min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 514) - 2)


class _Unsuitable(Exception):
    """The encoder is whole, but of the wrong kind, so no other copy of it would do."""


def _sources(name: str, wanted: Pin | None) -> list[tuple[str, bool]]:
    """Each revision to try, and whether to keep to this machine. A later revision may hold the same weights."""
    if Path(name).is_dir():
        return [("main", True)]
    revisions = [wanted.revision, "main"] if wanted and wanted.revision else ["main"]
    cached = [(revision, True) for revision in revisions if _commit(name, revision)]
    return cached + [(revision, False) for revision in revisions]


def _commit(name: str, revision: str) -> str | None:
    """The hub's commit that the cache holds for `revision`."""
    try:
        path = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json", revision=revision)
    except HFValidationError:  # the path of a folder that is missing
        return None
    return Path(path).parent.name if isinstance(path, str) else None


@contextmanager
def _quiet(show_download: bool) -> Iterator[None]:
    """transformers would list the checkpoint's heads, which we leave out on purpose."""
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not show_download:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _load(
    name: str, language_model: bool, options: dict[str, Any], config_changes: dict[str, Any]
) -> tuple[Any, Any, set[str]]:
    """Where files or weights are missing, transformers makes up an empty tokenizer or random layers.

    We allow that only for a head, and return the names of its random weights too.
    """
    config = transformers.AutoConfig.from_pretrained(name, **options, **config_changes)
    if language_model and type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise _Unsuitable(f"{name!r} is not a masked language model: choose an encoder like BERT")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ValueError("it has no tokenizer files")
    loader = transformers.AutoModelForMaskedLM if language_model else transformers.AutoModel
    try:
        model, report = loader.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    except pickle.UnpicklingError as error:
        raise ValueError("its pickled weights are damaged, or hold code") from error
    if getattr(model, "pooler", None) is not None:
        model.pooler = None  # unused, and random where the checkpoint has none
    absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    body = set(model.base_model.parameters())
    for key, parameter in model.named_parameters():
        if key in absent and parameter in body:
            raise ValueError(f"its weights have no {key} of the shape that its config gives")
    return tokenizer, model, absent


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _weights_digest(model: Any, made_up: set[str]) -> str:
    """Of the values, and not of files or names, which saving again or a newer transformers would change."""
    arrays = [weight.detach().contiguous().numpy() for key, weight in model.named_parameters() if key not in made_up]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        digests = sorted(pool.map(lambda array: hashlib.sha256(array).hexdigest(), arrays))
    return _digest([digests, [str(getattr(model.config, setting, None)) for setting in _SETTINGS_PINNED]])


def _tokenizer_digest(tokenizer: Any) -> str:
    """Of the vocabulary, and of whether case and accents are kept."""
    vocabulary = tokenizer.get_vocab()
    kept = [tokenizer.tokenize(word) != tokenizer.tokenize("cafe") for word in ("Cafe", "café")]
    return _digest([sorted(vocabulary, key=vocabulary.get), kept])
