"""Fits a kernel whose tiles were tuned on the H100 into another GPU's memories.

What a tile needs differs with the architecture and with each release of Triton, so it is read off the compiled kernel.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import triton

# The most that a block may use, by compute capability. GPUs that are not listed have at least SMALLEST_SHARED_MEMORY.
SHARED_MEMORY = {80: 163 * 1024, 87: 163 * 1024} | dict.fromkeys((90, 100, 103, 110), 227 * 1024)
SMALLEST_SHARED_MEMORY = 99 * 1024
TENSOR_MEMORY_COLUMNS = 512


def shared_memory_limit(architecture: int) -> int:
    return SHARED_MEMORY.get(architecture, SMALLEST_SHARED_MEMORY)


@contextlib.contextmanager
def _without_tensor_memory() -> Iterator[None]:
    """Products then accumulate in registers, as on sm_120. Triton takes this choice only from the environment."""
    os.environ["DISABLE_MMA_V5"] = "1"
    try:
        yield
    finally:
        del os.environ["DISABLE_MMA_V5"]


def compile_to_fit(source: Any, target: Any, options: dict[str, Any]) -> Any:
    """As `triton.compile`. Neither change that it may make alters the grid or what a program computes."""
    kernel = triton.compile(source, target, options)
    needs = kernel.metadata
    if (needs.tmem_size or 0) > TENSOR_MEMORY_COLUMNS and "DISABLE_MMA_V5" not in os.environ:
        with _without_tensor_memory():
            return compile_to_fit(source, target, options)
    if needs.shared > shared_memory_limit(needs.target.arch) and options["num_stages"] > 1:
        return compile_to_fit(source, target, options | {"num_stages": options["num_stages"] - 1})
    return kernel
