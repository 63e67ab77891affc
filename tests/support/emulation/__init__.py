"""The CUDA kernels, compiled for the host so that they can be tested without a GPU."""

import ctypes
import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from filelock import FileLock

SOURCE = Path(__file__).parent
# 75 takes the code for GPUs before Ampere, with their shared memory.
ARCHITECTURE = os.environ.get("PYGRAPHNLP_EMULATE", "80")


def _cmake(*arguments):
    # Compilers have no use for a preloaded sanitizer.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    result = subprocess.run(["cmake", *map(str, arguments)], env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"could not build the CUDA kernels for the host:\n{result.stdout}{result.stderr}")


@functools.cache
def cuda_module():
    """Stands in for `pygraphnlp._cuda`, on CPU tensors. It is sanitized if AddressSanitizer is preloaded."""
    import pybind11

    sanitized = hasattr(ctypes.CDLL(None), "__asan_init")
    build = SOURCE.parents[2] / "build" / f"sm{ARCHITECTURE}-{sys.implementation.cache_tag}{'-asan' * sanitized}"
    build.mkdir(parents=True, exist_ok=True)
    with FileLock(build / "lock"):
        _cmake(
            f"-S{SOURCE}",
            f"-B{build}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            f"-DARCHITECTURE={ARCHITECTURE}",
            f"-DPYGRAPHNLP_SANITIZE={sanitized}",
        )
        _cmake("--build", build, "--parallel", os.cpu_count())
    library = build / f"_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
    spec = importlib.util.spec_from_file_location(f"{__name__}._cuda", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def launches():
    """How many kernels were launched since the last call, and the last one's `blockDim.x`."""
    count, width = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL(cuda_module().__file__).describe_launches(ctypes.byref(count), ctypes.byref(width))
    return count.value, width.value
