"""What a GPU would compile, checked without one."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")

# What a block may use on sm_86 and sm_89. sm_80 and sm_90 allow more.
SHARED_MEMORY_LIMIT = 99 * 1024


@pytest.fixture
def variants():
    """Imported late, as the kernels must see the choice of the interpreter."""
    return importlib.import_module("tests.support.triton_variants")


@pytest.mark.parametrize("target", ["80 float32 32", "90 float32 32", "90 bfloat16 64"])
def test_every_kernel_compiles_within_shared_memory(variants, target):
    """A target is an architecture, a dtype and the bits of an offset."""
    result = subprocess.run(
        [sys.executable, "-m", variants.__name__, *target.split()],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    sizes = json.loads(result.stdout)
    assert set(sizes) == {variants.label(launcher) for launcher in variants.all_launchers()}
    assert max(sizes.values()) <= SHARED_MEMORY_LIMIT, sizes


def test_new_sizes_need_no_new_compilation(variants):
    """Only top-k's row lengths, by the power of two, and a few thresholds on size choose among variants."""
    with variants.recorded_variants() as seen:
        for nodes, edges in ((50, 100), (100, 3000)):
            variants.train_each_op(3, nodes, edges, 4, 16, torch.float32)
        warm = set(seen)
        for nodes in range(1, 129):
            variants.train_each_op(nodes % 17 + 1, nodes, nodes**2 // 3, 4, 16, torch.float32)
    assert set(seen) == warm
