"""A trained model on disk, for every task: see docs/model-format.md."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from .files import read_bytes
from .writing import draft_of, publish, write_atomically

FORMAT_VERSION = 1
CONFIG = "config.json"
MOST_CONFIG_BYTES = 10_000_000

_PART_FILE = re.compile(r"([a-z_]+)-([0-9a-f]{16})\.(json|safetensors)")


@dataclass
class SavedModel:
    task: str
    config: dict[str, Any]
    parts: dict[str, Any]
    """By name: a mapping of tensors, or anything that JSON can hold."""
    scores: dict[str, Any] = field(default_factory=dict)


def _draft_tensors(draft: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Straight from the tensors' own memory. Only those that share it are copied, as safetensors refuses them."""
    own, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        own[name] = tensor.clone() if storage in seen else tensor
        seen.add(storage)
    draft.touch()
    mode = draft.stat().st_mode
    try:
        safetensors.torch.save_file(own, draft, metadata)
    except safetensors.SafetensorError as error:
        if not (code := re.search(r"os error (\d+)|Os \{ code: (\d+)", str(error))):
            raise
        number = int(code[1] or code[2])  # such as that of a full disk
        raise OSError(number, os.strerror(number)) from None
    draft.chmod(mode)  # safetensors leaves its file readable by the owner alone


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Whatever interrupts this, `path` holds either what it held before or all of `tensors`."""
    with draft_of(path) as draft:
        _draft_tensors(draft, tensors, metadata)
        publish(draft, path)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _is_tensors(part: Any) -> bool:
    return isinstance(part, Mapping) and bool(part) and all(isinstance(value, Tensor) for value in part.values())


def _save_part(folder: Path, name: str, part: Any) -> str:
    if not re.fullmatch("[a-z_]+", name):
        raise ValueError(f"a part's name may hold only small letters and underscores, got {name!r}")
    is_tensors = _is_tensors(part)
    suffix = "safetensors" if is_tensors else "json"
    with draft_of(folder / f"{name}.{suffix}") as draft:
        if is_tensors:
            _draft_tensors(draft, part)
        else:
            draft.write_bytes(json.dumps(part).encode())
        file = f"{name}-{_digest(draft)}.{suffix}"
        publish(draft, folder / file)
    return file


def _load_part(path: Path) -> Any:
    """Tensors map the file, and so take no memory of their own."""
    try:
        return json.loads(path.read_bytes()) if path.suffix == ".json" else safetensors.torch.load_file(path)
    except (ValueError, RecursionError, safetensors.SafetensorError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _read_config(folder: Path, task: str) -> dict[str, Any]:
    path = folder / CONFIG
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a model folder: it has no {CONFIG}")
    try:
        config = json.loads(read_bytes(path, MOST_CONFIG_BYTES))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    version = config.get("format_version") if isinstance(config, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{folder} is not a pygraphnlp model folder: its {CONFIG} has no format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{folder} is in format {version}, and this pygraphnlp reads up to {FORMAT_VERSION}: upgrade it"
        )
    for key, kind in {"task": str, "config": dict, "files": list, "scores": dict}.items():
        if not isinstance(config.get(key), kind):
            raise ValueError(f"{path} is damaged: {key!r} is missing or of the wrong type")
    if config["task"] != task:
        raise ValueError(f"{folder} holds a model for `{config['task']}`, not for `{task}`")
    return config


def read_settings(folder: Path, task: str) -> dict[str, Any]:
    """What `load` gives as `config`, without the wait for the weights."""
    return _read_config(folder, task)["config"]


@contextmanager
def interpreting(folder: Path) -> Iterator[None]:
    """Around a task's own checks of what `load` gave, to blame the folder."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{folder} is damaged, or from a newer pygraphnlp: {error}") from None


def save(folder: Path, model: SavedModel) -> None:
    """Parts are named by their content, so replacing the config switches models in one step."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [_save_part(folder, name, part) for name, part in model.parts.items()]
    config = {
        "format_version": FORMAT_VERSION,
        "task": model.task,
        "config": model.config,
        "files": files,
        "scores": model.scores,
    }
    write_atomically(folder / CONFIG, (json.dumps(config, indent=2) + "\n").encode())
    for path in folder.iterdir():
        if _PART_FILE.fullmatch(path.name) and path.name not in files:
            path.unlink()


def load(folder: Path, task: str, needs: tuple[str, ...] = ("weights",)) -> SavedModel:
    config = _read_config(folder, task)
    parts = {}
    for name in config["files"]:
        match = _PART_FILE.fullmatch(str(name))
        if not match:
            raise ValueError(f"{folder / CONFIG} is damaged: {name!r} is not the name of a model's file")
        if not (folder / name).is_file():
            raise FileNotFoundError(f"{folder} is incomplete: {name} is missing")
        if _digest(folder / name) != match[2]:
            raise ValueError(f"{folder / name} is truncated or changed: copy the model folder again")
        parts[match[1]] = _load_part(folder / name)
    if missing := [name for name in needs if name not in parts]:
        raise ValueError(f"{folder} is incomplete: it has no {missing[0]}")
    if "weights" in parts and not _is_tensors(parts["weights"]):
        raise ValueError(f"{folder} is damaged: its weights are not tensors")
    return SavedModel(task, config["config"], parts, config["scores"])


def own_weights(model: nn.Module) -> dict[str, Tensor]:
    """The model's state, less the frozen parameters of its `encoder`, which is loaded by name."""
    borrowed = {
        name
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if name.startswith("encoder.") and not parameter.requires_grad
    }
    return {name: tensor for name, tensor in model.state_dict().items() if name not in borrowed}


def load_own_weights(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    expected = {name: tensor.shape for name, tensor in own_weights(model).items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    if differing := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise ValueError(f"the weights in {source} do not fit its config and encoder, from {differing[0]} on")
    model.load_state_dict(weights, strict=False)
