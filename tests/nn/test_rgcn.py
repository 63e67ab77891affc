"""The relational GCN, on each route, against a loop over the edges and against PyTorch Geometric's."""

import pytest
import torch

from pygraphnlp import nn
from pygraphnlp.nn.rgcn import RGCNConv
from pygraphnlp.ops.rgcn import rgcn_aggregate

from ..support.graphs import TOLERANCE, assert_near, each_dtype, moved, random_edges, run, scrambled
from ..support.peers import import_peer


@pytest.fixture(params=["usual", "tiles"])
def route(request, monkeypatch):
    """The GPU's route also runs on the CPU's aggregation kernels."""
    if request.param == "tiles":
        monkeypatch.setattr("pygraphnlp.ops.rgcn.core", object())


def by_edges(x, weight, root, bias, edge_index, edge_type, targets, mean):
    out = bias.expand(targets, -1) + (0 if root is None else x @ root) + 0 * (x.sum() + weight.sum())
    matrices = [torch.block_diag(*blocks) for blocks in weight]
    for (source, target), relation in zip(edge_index.T.tolist(), edge_type.tolist(), strict=True):
        count = ((edge_index[1] == target) & (edge_type == relation)).sum() if mean else 1
        out = out.index_add(0, torch.tensor([target]), x[source, None] @ matrices[relation] / count)
    return out


def arguments(sources=9, targets=9, edges=30, relations=4, blocks=1, width_in=5, width=3, mean=True):
    return {
        "x": torch.randn(sources, blocks * width_in),
        "weight": torch.randn(relations, blocks, width_in, width),
        "root": torch.randn(blocks * width_in, blocks * width) if sources == targets else None,
        "bias": torch.randn(blocks * width),
        "edge_index": random_edges(sources, edges, targets) if edges else torch.empty(2, 0, dtype=torch.long),
        "edge_type": (torch.rand(edges) ** 2 * relations).long(),
        "targets": targets,
        "mean": mean,
    }


def assert_matches_the_loop(device, dtype, given, tolerance):
    given = moved(given, "cpu", dtype)
    actual = run(rgcn_aggregate, {name: scrambled(value) for name, value in moved(given, device).items()})
    for what, expected in run(by_edges, moved(given, "cpu", torch.float64)).items():
        assert actual[what].dtype == dtype
        assert_near(actual[what], expected, tolerance, what)


@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"blocks": 3, "mean": False},
        {"sources": 4, "targets": 11, "relations": 1},
        {"sources": 40, "targets": 2, "edges": 60},
        {"edges": 3, "relations": 20},
        {"edges": 0},
        {"sources": 0, "targets": 0, "edges": 0},
        {"sources": 3, "targets": 0, "edges": 0},
    ],
    ids=str,
)
def test_matches_a_loop_over_the_edges(device, route, sizes):
    assert_matches_the_loop(device, torch.float32, arguments(**sizes), TOLERANCE[torch.float32])


def test_on_each_set_of_kernels(kernel_device):
    assert_matches_the_loop(kernel_device, torch.float32, arguments(4, 4, 7, 2), TOLERANCE[torch.float32])


@each_dtype
def test_wide_and_uneven_relations_in_each_dtype(device, dtype):
    # On a GPU, halves are also rounded between the steps.
    roundings = 1 if device == "cpu" else 3
    given = arguments(150, 150, 200, relations=9, blocks=2, width_in=67, width=35)
    assert_matches_the_loop(device, dtype, given, roundings * TOLERANCE[dtype])


def test_the_bits_do_not_depend_on_the_threads():
    given, threads, results = arguments(900, 900, 4000, 12, width_in=40, width=70), torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(run(rgcn_aggregate, given))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_second_derivatives_and_torch_func():
    given = list(moved(arguments(4, 4, 7, 2, 2, 2, 2), "cpu", torch.float64).values())
    leaves = [each.requires_grad_() for each in given[:4]]

    def function(*leaves):
        return rgcn_aggregate(*leaves, *given[4:])

    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)
    gradient = torch.func.grad(lambda x: function(x, *leaves[1:]).sum())(leaves[0])
    torch.testing.assert_close(gradient, torch.autograd.grad(function(*leaves).sum(), leaves[0])[0])


def test_opcheck():
    given = [each.requires_grad_() if place < 4 else each for place, each in enumerate(arguments().values())]
    torch.library.opcheck(torch.ops.pygraphnlp.rgcn_aggregate.default, given)


@pytest.mark.parametrize("x", [torch.zeros(4, 4), None], ids=["features", "ids"])
@pytest.mark.parametrize(
    ("edges", "types", "named"),
    [
        ([[0], [4]], [0], "edge_index"),
        ([[-1], [0]], [0], "edge_index"),
        ([[0], [1]], [3], "edge_type"),
        ([[0], [1]], [-1], "edge_type"),
        ([[0], [1]], [0, 0], "edge_type"),
        ([[0], [1]], [0.5], "edge_type"),
        ([[0], [1]], None, "edge_type"),
    ],
)
def test_a_bad_graph_is_named(route, x, edges, types, named):
    with pytest.raises((IndexError, RuntimeError, TypeError, ValueError), match=named):
        RGCNConv(4, 2, 3)(x, torch.tensor(edges), types and torch.tensor(types))


def test_bad_features_are_named():
    edges, types = torch.tensor([[0], [1]]), torch.tensor([0])
    for x in (torch.zeros(2, 5), torch.zeros(2, 4).double(), torch.zeros(2, 4).long(), torch.tensor([0, 4])):
        with pytest.raises((RuntimeError, TypeError, ValueError), match=r"\bx\b"):
            RGCNConv(4, 2, 3)(x, edges, types)


def step(layer, *inputs):
    out = layer(*inputs)
    return [out, *torch.autograd.grad(out.float().sin().sum(), list(layer.parameters()))]


@pytest.mark.parametrize("name", ["RGCNConv", "FastRGCNConv"])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_bases": 2, "aggr": "add"}, {"num_blocks": 2, "root_weight": False}, {"flow": "target_to_source"}],
    ids=str,
)
def test_the_layer_matches_the_peer(device, name, options):
    layers = []
    for library in (nn, import_peer("torch_geometric.nn")):
        torch.manual_seed(1)
        layers.append(getattr(library, name)(6, 4, 5, **options).to(device))
        torch.nn.init.normal_(layers[-1].bias)
    ours, theirs = layers
    assert repr(ours) == repr(theirs) and list(ours.state_dict()) == list(theirs.state_dict())
    graph = random_edges(6, 40).to(device), torch.randint(5, (40,), device=device)
    x, ids = torch.randn(6, 6, device=device), torch.arange(6, device=device)
    inputs = [x, (x, x.cos())] + [None, (None, ids.flip(0))] * ("num_blocks" not in options)
    for each in inputs:
        torch.testing.assert_close(step(ours, each, *graph), step(theirs, each, *graph))
    for layer in layers:
        layer.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    torch.testing.assert_close(ours(x, *graph), theirs(x, *graph))


def inputs(nodes, edges, device):
    return [each.to(device) for each in (torch.randn(nodes, 6), random_edges(nodes, edges), torch.randint(5, (edges,)))]


def test_one_compiled_graph_serves_every_size(device, route):
    torch.compiler.reset()
    layer = nn.RGCNConv(6, 4, 5, num_bases=2).to(device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, sizes in [("default", (9, 30)), ("fail_on_recompile", (13, 37))]:
        given = inputs(*sizes, device)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(step(compiled, *given), step(layer, *given))


@pytest.mark.parametrize("options", [{}, {"num_bases": 2}], ids=str)
def test_autocast(device, route, options):
    layer, given = RGCNConv(6, 4, 5, **options).to(device), inputs(9, 30, device)
    with torch.autocast(device, torch.float16):
        mixed = step(layer, *given)
    assert mixed[0].dtype == torch.float16
    for actual, expected in zip(mixed, step(layer, *given), strict=True):
        assert_near(actual, expected, 0.01)
