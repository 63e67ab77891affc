"""How the Triton kernels behave on a device: asserts, streams, CUDA graphs and sizes that fill it."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pygraphnlp import ops, reference

from ..conftest import EMULATED, needs_cuda
from ..support.graphs import TOLERANCE, assert_near, moved, random_adjacency, random_edges, random_mask, run

triton = pytest.importorskip("triton")

emulated = pytest.mark.parametrize("kernel_device", [EMULATED], indirect=True)
AS_A_LAYER = {"self_loop": 1.0, "normalize": True}
NAMES = [
    "cdist",
    "minmax_adjacency",
    "topk_sparsify",
    "gcn_aggregate",
    "gcn_aggregate_edges",
    "gat_aggregate",
    "gat_aggregate_edges",
]


def on_gpu(test):
    return pytest.mark.cuda(needs_cuda(test))


@emulated
@pytest.mark.parametrize("searches", [-1, 10**6])
@pytest.mark.parametrize("edge", [(-1, 0), (0, -1), (5, 0), (0, 5), (0, 2**40)])
def test_a_bad_index_fails_an_assert(kernel_device, monkeypatch, searches, edge):
    monkeypatch.setattr("pygraphnlp.kernels.edges.MAX_SEARCHES", searches)
    with pytest.raises(triton.TritonError, match=r"edge_index.*out of range"):
        ops.gcn_aggregate_edges(torch.ones(5, 2), torch.tensor([(1, 2), edge]).T)


@emulated
def test_a_negative_degree_fails_an_assert(kernel_device):
    arguments = torch.ones(2, 3), torch.tensor([[0], [1]]), torch.tensor([-2.0])
    with pytest.raises(triton.TritonError, match=r"edge_weight.*negative degree"):
        ops.gcn_aggregate_edges(*arguments, **AS_A_LAYER)
    assert ops.gcn_aggregate_edges(*arguments, **AS_A_LAYER, min_degree=1.0).isfinite().all()


@on_gpu
@pytest.mark.parametrize(("source", "weight", "name"), [(2**40, 1, "edge_index"), (0, -2, "edge_weight")])
def test_a_device_assert_names_the_argument(source, weight, name):
    """In a process of its own, as the assert ends the CUDA context. CUDA prints its message only on a wait."""
    script = (
        "import torch; from pygraphnlp import ops; torch.set_default_device('cuda');"
        f"graph = torch.tensor([[{source}], [1]]), torch.tensor([{weight}.0])\n"
        "try: ops.gcn_aggregate_edges(torch.ones(2, 3), *graph, normalize=True)\n"
        "finally: torch.cuda.synchronize()"
    )
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert "device-side assert" in result.stderr
    assert f"Assertion `{name} " in result.stdout + result.stderr


def arguments_for(name, batch, nodes, width, edges):
    """Some rows of the matrix are full, and some nodes of the list are hubs."""
    x, mask = torch.randn(batch, nodes, width), random_mask(batch, nodes, keep=0.9)
    adj = random_adjacency(batch, nodes, nodes, density=0.02)
    adj[::2, 3], adj[::3, :, -1] = 1, 1
    hubs = random_edges(nodes, edges // 4, 2)
    edge_index = torch.cat([hubs, hubs.flip(0), random_edges(nodes, edges // 2)], dim=1)
    att_src, att_dst = torch.randn(2, 2, width // 2) / width**0.5
    gcn = {"h": x, "mask": mask, "bias": torch.randn(width), **AS_A_LAYER}
    gat = {"h": x.view(batch, nodes, 2, -1), "att_src": att_src, "att_dst": att_dst, "mask": mask}
    gat |= {"self_loops": True, "dropout": 0.25, "seed": torch.tensor([7])}
    return {
        "cdist": {"x": x, "y": torch.randn(batch, nodes + 5, width)},
        "minmax_adjacency": {"x": x, "mask": mask, "diagonal": 1.0},
        "topk_sparsify": {"adj": torch.randn_like(adj), "k": 5, "mask": mask},
        "gcn_aggregate": gcn | {"adj": adj},
        "gcn_aggregate_edges": gcn | {"edge_index": edge_index, "edge_weight": torch.rand(edges)},
        "gat_aggregate": gat | {"adj": adj},
        "gat_aggregate_edges": gat | {"edge_index": edge_index},
    }[name]


@on_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_sizes_that_take_the_large_paths(name, dtype):
    batch = 64 if name in ("gcn_aggregate", "gat_aggregate") else 4
    arguments = moved(arguments_for(name, batch, 333, 240 if batch == 64 else 640, 40_000), "cuda", dtype)
    frozen = ["adj"] if name == "gat_aggregate" else []
    actual, again = (run(getattr(ops, name), arguments, frozen) for _ in range(2))
    expected = run(getattr(reference, name), moved(arguments, "cuda", torch.float64), frozen)
    for what, value in actual.items():
        assert_near(value, expected[what], TOLERANCE[dtype], what)
        assert torch.equal(value, again[what]), what


@on_gpu
@pytest.mark.parametrize("sizes", [(2, 40, 64, 200), (64, 300, 64, 80_000)], ids=["small", "large"])
@pytest.mark.parametrize("name", NAMES)
def test_both_passes_replay_from_a_cuda_graph(name, sizes):
    """Capture fails on a wait for the device, and misses any work on another stream."""
    static, fresh = (moved(arguments_for(name, *sizes), "cuda") for _ in range(2))
    leaf = next(iter(static.values())).requires_grad_()

    def train():
        out = getattr(ops, name)(**static)
        return out.detach(), torch.autograd.grad(out, leaf, out.detach())[0]

    train()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = train()
    for key, value in static.items():
        if isinstance(value, torch.Tensor):
            value.detach().copy_(fresh[key])
    graph.replay()
    for replayed, eager in zip(captured, train(), strict=True):
        assert torch.equal(replayed, eager)


@on_gpu
def test_more_than_2_to_the_31_elements():
    """One test, so that parallel workers never hold several such inputs."""
    if torch.cuda.mem_get_info()[0] < 36 << 30:
        pytest.skip("needs 36 GiB of free GPU memory")
    graph = moved({"adj": random_adjacency(64, 64), "edge_index": random_edges(64, 100)}, "cuda")
    att = torch.randn(1, 64, device="cuda") / 8
    calls = {
        "topk": lambda x: ops.topk_sparsify(x, 3),
        "minmax": lambda x: ops.minmax_adjacency(x, p=1),
        "gcn": lambda x: ops.gcn_aggregate(x, graph["adj"], **AS_A_LAYER),
        "gcn edges": lambda x: ops.gcn_aggregate_edges(x, graph["edge_index"], **AS_A_LAYER),
        "gat": lambda x: ops.gat_aggregate(x[:, :, None], graph["adj"], att, att),
        "gat edges": lambda x: ops.gat_aggregate_edges(x[:, :, None], graph["edge_index"], att, att),
    }

    def ends_of_results(call, x):
        out = call(x.requires_grad_())
        return [result[-2:].clone() for result in (out.detach(), *torch.autograd.grad(out, x, out.detach()))]

    x = torch.randn(2**19 + 2, 64, 64, device="cuda", dtype=torch.bfloat16)
    for name, call in calls.items():
        for whole, alone in zip(ends_of_results(call, x), ends_of_results(call, x[-2:].detach()), strict=True):
            assert_near(whole, alone, TOLERANCE[x.dtype], name)
        torch.cuda.empty_cache()
