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

# What a block may use, in KiB, from the CUDA programming guide's table of compute capabilities.
SHARED_MEMORY = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
TENSOR_MEMORY_COLUMNS = 512

# An architecture, a dtype, the bits of an offset, and which kernels. `.ci/matrix triton` asks for every target.
QUICK = ["90 bfloat16 64 all", "86 float32 32 products", "100 float32 32 products"]
EVERY = [f"{number} {kind} all" for number in SHARED_MEMORY for kind in ("float32 32", "bfloat16 64", "float16 32")]


@pytest.fixture
def variants():
    """Imported late, as the kernels must see the choice of the interpreter."""
    return importlib.import_module("tests.support.triton_variants")


@pytest.mark.parametrize("target", EVERY if os.environ.get("PYGRAPHNLP_EVERY_GPU") else QUICK)
def test_kernels_compile_within_shared_and_tensor_memory(variants, target):
    result = subprocess.run(
        [sys.executable, "-m", variants.__name__, *target.split()],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    needs = json.loads(result.stdout)
    if target.endswith("all"):
        assert set(needs) == {variants.label(launcher) for launcher in variants.all_launchers()}
    assert "_gcn_matrix.propagate" in needs
    for name, (shared, columns) in needs.items():
        assert shared <= 1024 * SHARED_MEMORY[int(target.split()[0])] and columns <= TENSOR_MEMORY_COLUMNS, name


def test_new_sizes_need_no_new_compilation(variants):
    """Only top-k's row lengths, by the power of two, and a few thresholds on size choose among variants."""
    with variants.recorded_variants() as seen:
        for nodes, edges in ((50, 100), (100, 3000)):
            variants.train_each_op(3, nodes, edges, 4, 16, torch.float32)
        warm = set(seen)
        for nodes in range(1, 129):
            variants.train_each_op(nodes % 17 + 1, nodes, nodes**2 // 3, 4, 16, torch.float32)
    assert set(seen) == warm
