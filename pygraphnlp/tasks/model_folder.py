"""A trained model on disk, for every task: see docs/model-format.md."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from .files import read_bytes
from .writing import draft_of, publish, write_atomically

FORMAT_VERSION = 2
CONFIG = "config.json"
MOST_CONFIG_BYTES = 10_000_000

_PART_FILE = re.compile(r"([a-z_]+)-([0-9a-f]{16})\.(json|safetensors)")


@dataclass(frozen=True)
class Pin:
    """Which encoder a model was trained with.

    Attributes:
        revision: Its commit on the hub, or None for a folder.
        weights: A digest of its weights, or None if the model's own replace them all.
        tokenizer: A digest of its tokenizer.
    """

    revision: str | None
    weights: str | None
    tokenizer: str

    def difference(self, found: "Pin") -> str | None:
        """What `found` has otherwise, "weights" or "tokenizer", or None if it will serve."""
        if self.weights not in (None, found.weights):
            return "weights"
        return None if self.tokenizer == found.tokenizer else "tokenizer"


@dataclass
class SavedModel:
    """What a model folder holds.

    Attributes:
        task: The command that the model serves.
        config: Its settings.
        parts: By name: a mapping of tensors, or anything that JSON can hold.
        scores: Figures to record.
        encoders: From `encoders.pins_of`, and for `encoders.pinned`. Format 1 has none.
    """

    task: str
    config: dict[str, Any]
    parts: dict[str, Any]
    scores: dict[str, Any] = field(default_factory=dict)
    encoders: dict[str, Pin] = field(default_factory=dict)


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
        raise OSError(str(error)) from None  # such as a full disk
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


def _read_config(folder: Path, task: str | None) -> dict[str, Any]:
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
    if task not in (None, config["task"]):
        raise ValueError(f"{folder} holds a model for `{config['task']}`, not for `{task}`")
    return config


def _read_pins(folder: Path, pins: Any) -> dict[str, Pin]:
    def pin(record: Any) -> Pin:
        match record:
            case {
                "revision": str() | None as revision,
                "weights": str() | None as weights,
                "tokenizer": str(tokenizer),
            }:
                if revision is None or re.fullmatch("[0-9a-f]+", revision):
                    return Pin(revision, weights, tokenizer)
        raise damaged

    damaged = ValueError(f"{folder / CONFIG} is damaged: each of 'encoders' needs a revision, weights and a tokenizer")
    if not isinstance(pins, dict):
        raise damaged
    return {name: pin(record) for name, record in pins.items()}


def check_writable(folder: Path) -> None:
    """Refuses a folder whose config.json is another program's, such as an encoder's, since saving would replace it."""
    path = folder / CONFIG
    if not path.exists():
        return
    try:
        config = json.loads(read_bytes(path, MOST_CONFIG_BYTES))
        is_ours = isinstance(config, dict) and {"format_version", "task", "files"} <= config.keys()
    except (ValueError, RecursionError):
        is_ours = any(_PART_FILE.fullmatch(other.name) for other in folder.iterdir())
    if not is_ours:
        raise ValueError(
            f"{path} is not that of a pygraphnlp model, and saving one would destroy it: "
            "--output must name another folder"
        )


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
    """Writes a model. Parts are named by their content, so replacing the config switches models in one step.

    Args:
        folder: Made if it is missing. A model that it holds is replaced, and other files stay.
        model: What to write.
    """
    check_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    files = [_save_part(folder, name, part) for name, part in model.parts.items()]
    config = {
        "format_version": FORMAT_VERSION,
        "task": model.task,
        "config": model.config,
        "encoders": {name: asdict(pin) for name, pin in model.encoders.items()},
        "files": files,
        "scores": model.scores,
    }
    write_atomically(folder / CONFIG, (json.dumps(config, indent=2) + "\n").encode())
    _remove_other_parts(folder, files)


def move(source: Path, folder: Path) -> None:
    """Replaces the model in `folder` with that in `source`, on the same disk. If interrupted, it can be repeated."""
    if not (source / CONFIG).exists():
        return
    files = _read_config(source, None)["files"]
    for name in (*files, CONFIG):
        if (source / name).exists():
            publish(source / name, folder / name)
    _remove_other_parts(folder, files)


def _remove_other_parts(folder: Path, files: list[str]) -> None:
    for path in folder.iterdir():
        if _PART_FILE.fullmatch(path.name) and path.name not in files:
            path.unlink()


def load(folder: Path, task: str, needs: tuple[str, ...] = ("weights",)) -> SavedModel:
    """Reads a model of any format up to this release's, and checks each file's digest.

    Args:
        folder: What `save` wrote.
        task: The command that the model must serve.
        needs: The parts that it must have.

    Returns:
        The model, whose tensors map their files.
    """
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
    return SavedModel(task, config["config"], parts, config["scores"], _read_pins(folder, config.get("encoders", {})))


def own_weights(model: nn.Module) -> dict[str, Tensor]:
    """The model's state, less the frozen parameters of its `encoder`, which is loaded by name."""
    borrowed = {
        name
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if name.startswith("encoder.") and not parameter.requires_grad
    }
    return {name: tensor for name, tensor in model.state_dict().items() if name not in borrowed}


def load_own_weights(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    """Loads what `own_weights` gave into `model`, or blames `source` if a name or a shape differs."""
    expected = {name: tensor.shape for name, tensor in own_weights(model).items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    if differing := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise ValueError(f"the weights in {source} do not fit its config and encoder, from {differing[0]} on")
    model.load_state_dict(weights, strict=False)
