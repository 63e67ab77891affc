"""Jobs too large to do, under a cap on memory: each ends in a Python exception, and the process carries on."""

import multiprocessing
import random
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pygraphnlp import ops

from ..support.fuzzing import OPS, Draw, results


def cap_memory(spare_bytes):
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + spare_bytes, resource.RLIM_INFINITY))


def inflated(arguments, size, to):
    """Every dimension of that size expanded to another, which takes no memory."""

    def inflate(tensor):
        shape = [to if length == size else length for length in tensor.shape]
        return tensor.new_zeros(()).expand(shape)

    return {key: inflate(value) if isinstance(value, torch.Tensor) else value for key, value in arguments.items()}


def call_with_huge_sizes(name, seeds):
    torch.set_num_threads(1)
    cap_memory(2**28)
    for seed in seeds:
        draw = Draw(random.Random(f"{name} {seed}"))
        arguments = OPS[name](draw)
        sizes = list({size for value in arguments.values() for size in getattr(value, "shape", ())})
        try:
            if draw.chance():
                arguments = inflated(arguments, draw.choice(sizes), 0)
            arguments = inflated(arguments, draw.choice(sizes), draw.choice([2**31, 2**36, 2**48, 2**61]))
            print(seed, {key: getattr(value, "shape", value) for key, value in arguments.items()}, flush=True)
            results(getattr(ops, name), arguments)
        except (TypeError, ValueError, IndexError, RuntimeError, MemoryError):
            pass


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("name", OPS)
def test_expanded_and_empty_tensors_of_huge_sizes(name):
    results(torch.exp, {"input": torch.ones(1)})  # so that what autograd imports is not under the cap
    child = multiprocessing.get_context("fork").Process(target=call_with_huge_sizes, args=(name, range(40)))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_running_out_of_memory_inside_a_parallel_loop():
    """Each thread's lattice would take 512 MB. A new process, as a forked one has only one thread."""
    script = """
import pytest, torch
from pygraphnlp import _core, ops
from tests.ops.test_limits import cap_memory
torch.set_num_threads(2)
assert _core.threads() == 2
small = torch.randn(64, 100, 512), torch.randn(512, 512)
expected = ops.crf_viterbi(*small)
cap_memory(2**28)
with pytest.raises(MemoryError):
    ops.crf_viterbi(torch.zeros(512).expand(8, 2**18, 512), small[1])
torch.testing.assert_close(ops.crf_viterbi(*small), expected)
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


def test_the_stated_limits():
    with pytest.raises(ValueError, match=r"multiply to 2\^40"):
        ops.cdist(torch.empty(2**41, 0, 1))
    with pytest.raises(ValueError, match="n must be from 0 to 16777216"):
        ops.crf_nbest(torch.zeros(1, 1, 1), torch.zeros(1, 1), 2**24 + 1)
