"""Which implementation serves an op family on a device."""

import contextlib
import importlib
import importlib.util
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from . import _torch

try:
    import pygraphnlp._core as core
except ModuleNotFoundError as error:
    raise ImportError(
        f"{Path(__file__).parents[1]} has no compiled core for this Python. Run `pip install -e .` in the clone, or, "
        "if pygraphnlp is already installed, start Python outside the clone."
    ) from error
except ImportError as error:
    if error.path is None:  # it did load, and its own message says what it refused
        raise
    raise ImportError(
        f"the compiled core does not load ({error}). Build it again here: run `pip install -e .` in a clone."
    ) from error

HALVES = (torch.float16, torch.bfloat16)
CUDA_FAMILIES = ("crf", "rouge")


@dataclass(slots=True)
class Backend:
    """`module` has a function for each kernel, which takes the kernel's arguments and then its outputs."""

    name: str
    module: ModuleType | None = None
    reads_halves: bool = True
    advice: str = ""
    is_reference: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_reference = self.module is None

    def prepare(self, tensor: Tensor, keep_bfloat16: bool = False) -> Tensor:
        """A floating-point input as this back end reads it. `keep_bfloat16` is for kernels that always read that."""
        if not self.reads_halves and tensor.dtype in HALVES and not (keep_bfloat16 and tensor.dtype is torch.bfloat16):
            return tensor.to(torch.float32, memory_format=torch.contiguous_format)
        return tensor.contiguous()


REFERENCE = Backend("reference")

# By family and device.
loaded: dict[tuple[str, str], Backend] = {}
_advice_given: set[str] = set()


def use_one_thread_if_forked() -> None:
    """In a forked child, torch's own copies and products would wait for the parent's threads for ever."""
    if core.forked() and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


def has_cuda_module() -> bool:
    return importlib.util.find_spec("pygraphnlp._cuda") is not None


def _reference(advice: str) -> Backend:
    return Backend(REFERENCE.name, advice=advice)


def _load_cuda(index: int) -> Backend:
    rebuild = "For the CUDA kernels, put nvcc on PATH and install it again."
    if not has_cuda_module():
        return _reference(f"it was built without nvcc. {rebuild}")
    try:
        module = importlib.import_module("pygraphnlp._cuda")
    except ImportError as error:
        return _reference(f"its CUDA kernels do not load ({error}). {rebuild}")
    # The module has its own copy of the CUDA runtime, which may be too new for a driver that serves torch's.
    with torch.cuda.device(index) if torch.cuda.is_available() else contextlib.nullcontext():
        failure = module.connect(index, _torch.current_device, _torch.current_stream)
    if failure is None:
        return Backend("CUDA", module)
    return _reference(
        f"its CUDA kernels, built with nvcc {module.toolkit[0]}.{module.toolkit[1]}, do not run here ({failure}). "
        "Install it again with an nvcc no newer than the CUDA version that nvidia-smi shows, and with CUDAARCHS=native."
    )


def _load_triton(family: str, index: int) -> Backend:
    # With no GPU, the tensors are a compiler's fake ones.
    if index < torch.cuda.device_count() and torch.cuda.get_device_capability(index) < (8, 0):
        return _reference("the GPU is too old for its graph kernels, which need compute capability 8.0 (Ampere).")
    if not importlib.util.find_spec("triton"):
        return _reference("Triton is missing. For the GPU kernels, run `pip install triton`.")
    return Backend("Triton", importlib.import_module(f"pygraphnlp.kernels.{family}"))


def load(family: str, device: str) -> Backend:
    """The back end of a family on a device such as "cpu" or "cuda:1". Plain "cuda" is the first GPU."""
    device_type, _, index = device.partition(":")
    # Meta tensors reach only the kernels' shape functions.
    if device_type in ("cpu", "meta"):
        return Backend(f"C++ ({core.isa})", core, reads_halves=False)
    if device_type != "cuda" or torch.version.hip:
        kind = "ROCm" if device_type == "cuda" else device_type
        return _reference(f"it has no kernels for {kind} devices. The fast ones run on the CPU and NVIDIA GPUs.")
    return _load_cuda(int(index or 0)) if family in CUDA_FAMILIES else _load_triton(family, int(index or 0))


def for_tensor(family: str, tensor: Tensor) -> Backend:
    if tensor.is_cpu:
        key = family, "cpu"
    elif tensor.is_cuda:  # one machine's GPUs may be of different ages
        index = tensor.get_device()
        key = family, f"cuda:{index}" if index else "cuda"
    else:
        key = family, tensor.device.type
    backend = loaded.get(key)
    if backend is None:
        backend = loaded[key] = load(*key)
        if backend.advice and backend.advice not in _advice_given:
            _advice_given.add(backend.advice)
            warnings.warn(f"pygraphnlp is using its slower PyTorch reference: {backend.advice}", stacklevel=2)
    return backend


def select(family: str, tensor: Tensor) -> Backend:
    """The back end for a call. torch.func and forward-mode derivatives need the reference's plain operations."""
    if _torch.in_forward_mode() or _torch.in_torch_func():
        return REFERENCE
    return for_tensor(family, tensor)
