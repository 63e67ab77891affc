import importlib
import importlib.util
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from pygraphnlp.ops import _backends, _library

from .support import emulation

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers share the cores, where spinning OpenMP threads only get in each other's way.
    torch.set_num_threads(1)

settings.register_profile(
    "seeded", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu: runs the CPU kernels")
    config.addinivalue_line("markers", "cuda: runs on a GPU")
    config.addinivalue_line("markers", "emulated: runs the GPU kernels on the host")


CPU = pytest.param("cpu", marks=pytest.mark.cpu)
CUDA = pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])
EMULATED = pytest.param("emulated", marks=pytest.mark.emulated)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def free_gpu_memory():
    """Parallel workers share one GPU."""
    yield
    torch.cuda.empty_cache()


@pytest.fixture(params=[CPU, CUDA])
def device(request):
    """Each real device."""
    return request.param


@pytest.fixture(params=[CPU, CUDA, EMULATED])
def kernel_device(request, monkeypatch):
    """Each real device, and the CPU once more with its tensors sent to the GPU kernels. Keep the sizes small."""
    if request.param != "emulated":
        return request.param
    if torch.cuda.is_available():
        pytest.skip("the real GPU runs these")

    if importlib.util.find_spec("triton"):
        from .support.triton_interpreter import interpret

        monkeypatch.setattr("pygraphnlp.kernels._launch.Launcher.launch", interpret)

    def load(family, device_type):
        if family in _backends.CUDA_FAMILIES:
            return _backends.Backend("CUDA on the host", emulation.cuda_module())
        if family == "projection":  # on a GPU that is torch's own
            return _backends.REFERENCE
        pytest.importorskip("triton")
        return _backends.Backend("Triton interpreter", importlib.import_module(f"pygraphnlp.kernels.{family}"))

    monkeypatch.setattr(_backends, "loaded", {})
    monkeypatch.setattr(_backends, "load", load)
    return "cpu"


@pytest.fixture(autouse=True)
def poisoned_outputs(monkeypatch):
    """Fills kernels' outputs with NaN or junk first, so that an element left unwritten shows."""

    def poisoned(allocate):
        def allocate_poisoned(*args):
            output = allocate(*args)
            for tensor in output if isinstance(output, tuple) else (output,):
                if tensor is not None:
                    tensor.fill_(float("nan") if tensor.is_floating_point() else 77)
            return output

        return allocate_poisoned

    for kernel in _library.kernels:
        monkeypatch.setattr(kernel, "_allocate", poisoned(kernel._allocate))
