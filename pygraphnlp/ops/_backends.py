"""Which implementation serves an op family on a device."""

import importlib
import importlib.util
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor
from torch.autograd import forward_ad

try:
    core = importlib.import_module("pygraphnlp._core")
except ModuleNotFoundError as error:
    raise ImportError(
        f"{Path(__file__).parents[1]} has no compiled core for this Python. Run `pip install -e .` in the clone, or, "
        "if pygraphnlp is already installed, start Python outside the clone."
    ) from error
except ImportError as error:
    if "PYGRAPHNLP_CPU" in str(error):  # it did load, and refused the setting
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

# By family and device type.
loaded: dict[tuple[str, str], Backend] = {}
_advice_given: set[str] = set()


def use_one_thread_if_forked() -> None:
    """In a forked child, torch's own copies and products would wait for the parent's threads for ever."""
    if core.forked() and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


def has_cuda_module() -> bool:
    return importlib.util.find_spec("pygraphnlp._cuda") is not None


def _has_only_old_gpus() -> bool:
    capabilities = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
    return bool(capabilities) and max(capabilities) < (8, 0)


def load(family: str, device_type: str) -> Backend:
    # Meta tensors reach only the kernels' shape functions.
    if device_type in ("cpu", "meta"):
        return Backend(f"C++ ({core.isa})", core, reads_halves=False)
    if device_type != "cuda" or torch.version.hip:
        advice = f"it has no kernels for {device_type} devices. The fast ones run on the CPU and NVIDIA GPUs."
    elif _has_only_old_gpus():
        advice = "the GPU is too old for its kernels, which need compute capability 8.0 (Ampere) or later."
    elif family in CUDA_FAMILIES:
        try:
            return Backend("CUDA", importlib.import_module("pygraphnlp._cuda"))
        except ImportError as error:
            cause = f"its CUDA kernels do not load ({error})" if has_cuda_module() else "it was built without nvcc"
        advice = f"{cause}. For the CUDA kernels, put nvcc on PATH and install it again."
    else:
        if importlib.util.find_spec("triton"):
            return Backend("Triton", importlib.import_module(f"pygraphnlp.kernels.{family}"))
        advice = "Triton is missing. For the GPU kernels, run `pip install triton`."
    return Backend(REFERENCE.name, advice=advice)


def for_tensor(family: str, tensor: Tensor) -> Backend:
    key = family, "cpu" if tensor.is_cpu else "cuda" if tensor.is_cuda else tensor.device.type
    backend = loaded.get(key)
    if backend is None:
        backend = loaded[key] = load(*key)
        if backend.advice and backend.advice not in _advice_given:
            _advice_given.add(backend.advice)
            warnings.warn(f"pygraphnlp is using its slower PyTorch reference: {backend.advice}", stacklevel=2)
    return backend


def select(family: str, tensor: Tensor) -> Backend:
    """The back end for a call. torch.func and forward-mode derivatives need the reference's plain operations."""
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return REFERENCE
    return for_tensor(family, tensor)
