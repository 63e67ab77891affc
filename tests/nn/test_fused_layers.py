"""The graph layers as one autograd node, against the float64 reference."""

import copy
import importlib

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from pygraphnlp import ops
from pygraphnlp.nn.gat import DenseGATConv, GATConv
from pygraphnlp.nn.gcn import DenseGCNConv, GCNConv

from ..conftest import CUDA, EMULATED
from ..support.graphs import TOLERANCE, assert_near, random_adjacency, random_edges, random_mask

NODES, EDGES = 13, 40
on_gpu_path = pytest.mark.parametrize("kernel_device", [CUDA, EMULATED], indirect=True)


def dense(layer, masked=False, learned=False, shared=False):
    adj = random_adjacency(1 if shared else 2, NODES, NODES).requires_grad_(learned)
    return layer, torch.randn(2, NODES, layer.in_channels), (adj, random_mask(2, NODES)) if masked else (adj,)


def listed(layer, weighted=False, nodes=NODES, edges=EDGES):
    graph = random_edges(nodes, edges), *[torch.rand(edges) + 0.1] * weighted
    return layer, torch.randn(nodes, layer.in_channels), graph


PROBLEMS = {
    "dense GCN": lambda: dense(DenseGCNConv(8, 16)),
    "dense GCN, masked and learned": lambda: dense(DenseGCNConv(5, 7, improved=True), masked=True, learned=True),
    "dense GCN, shared": lambda: dense(DenseGCNConv(5, 7, bias=False), shared=True),
    "dense GAT": lambda: dense(DenseGATConv(8, 8, heads=2)),
    "dense GAT, masked": lambda: dense(DenseGATConv(5, 3, heads=3, dropout=0.3, bias=False), masked=True),
    "GCN": lambda: listed(GCNConv(8, 16)),
    "GCN, weighted": lambda: listed(GCNConv(35, 70, improved=True), weighted=True),
    "GCN, no loops": lambda: listed(GCNConv(5, 7, add_self_loops=False, bias=False), weighted=True),
    "GCN, unnormalised": lambda: listed(GCNConv(5, 7, normalize=False)),
    "GCN, cached": lambda: listed(GCNConv(8, 16, cached=True), weighted=True),
    "GCN, no edges": lambda: listed(GCNConv(5, 7), edges=0),
    "GAT": lambda: listed(GATConv(8, 8, heads=2)),
    "GAT, dropout": lambda: listed(GATConv(5, 3, heads=3, dropout=0.3, add_self_loops=False, bias=False)),
    "GAT, one wide head": lambda: listed(GATConv(5, 70, concat=False)),
}
each_problem = pytest.mark.parametrize("name", PROBLEMS)
each_layer = pytest.mark.parametrize("name", ["dense GCN", "dense GAT", "GCN", "GCN, cached", "GAT"])


def make(name, device, dtype=torch.float32):
    return placed(*PROBLEMS[name](), device, dtype)


def placed(layer, x, graph, device, dtype):
    def place(tensor):
        moved = tensor.detach().to(device, dtype if tensor.is_floating_point() else None)
        return moved.requires_grad_(tensor.requires_grad)

    layer = copy.deepcopy(layer)
    if layer.bias is not None and not layer.bias.any():
        torch.nn.init.normal_(layer.bias)
    return layer.to(device, dtype), place(x).requires_grad_(), [place(each) for each in graph]


def results(layer, x, graph, call=lambda layer, *inputs: layer(*inputs), **options):
    torch.manual_seed(1)
    out = call(layer, x, *graph)
    leaves = [x, *layer.parameters(), *(each for each in graph if getattr(each, "requires_grad", False))]
    upstream = torch.randint(-16, 17, out.shape, generator=torch.Generator().manual_seed(1)) / 8
    return out, *torch.autograd.grad(out, leaves, upstream.to(out), **options)


def reference_results(layer, x, graph, **options):
    problem = placed(layer, x, graph, x.device, torch.float64)
    with forward_ad.dual_level():  # inside which the ops run their references
        return results(*problem, **options)


def assert_all_near(actual, expected, tolerance):
    for position, (one, other) in enumerate(zip(actual, expected, strict=True)):
        assert_near(one, other, tolerance, f"result {position}")


def count_nodes(out):
    found, waiting = set(), [out.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found and node.name() != "torch::autograd::AccumulateGrad":
            found.add(node)
            waiting += [following for following, _ in node.next_functions]
    return len(found)


def fuses(device):
    """The baseline instruction set has no projection kernel."""
    backend = ops._backends.for_tensor("layers", torch.empty(0, device=device))
    return "baseline" not in backend.name


@each_problem
def test_one_node_matches_the_reference(kernel_device, name):
    problem = make(name, kernel_device)
    expected, actual = reference_results(*problem), results(*problem)
    assert count_nodes(actual[0]) == 1 or not fuses(kernel_device)
    assert_all_near(actual, expected, TOLERANCE[torch.float32])
    with torch.no_grad():
        torch.manual_seed(1)
        assert_near(problem[0](problem[1], *problem[2]), expected[0], TOLERANCE[torch.float32])


@on_gpu_path
@each_problem
@pytest.mark.parametrize("limit", ["_projection.MOST_ROWS", "layers.MOST_SHORT_EDGES"])
def test_large_inputs_are_one_node_too(kernel_device, monkeypatch, name, limit):
    if "dense" in name and "EDGES" in limit:
        pytest.skip("a matrix has no list")
    monkeypatch.setattr(f"pygraphnlp.kernels.{limit}", -1)
    problem = make(name, kernel_device)
    expected, actual = reference_results(*problem), results(*problem)
    assert count_nodes(actual[0]) == 1
    assert_all_near(actual, expected, TOLERANCE[torch.float32])


@on_gpu_path
@each_layer
def test_inputs_that_start_between_words(kernel_device, name):
    def shifted(tensor):
        return torch.cat([tensor.new_zeros(1), tensor.detach().flatten()])[1:].view_as(tensor)

    layer, x, graph = make(name, kernel_device)
    expected = results(layer, x, graph)
    for parameter in layer.parameters():
        parameter.data = shifted(parameter)

    def call(layer, *inputs):
        out = layer(*inputs)
        out.register_hook(shifted)
        return out

    actual = results(layer, shifted(x).requires_grad_(), list(map(shifted, graph)), call)
    assert_all_near(actual, expected, TOLERANCE[torch.float32])


@each_layer
def test_float64(kernel_device, name):
    problem = make(name, kernel_device, torch.float64)
    assert_all_near(results(*problem), reference_results(*problem), TOLERANCE[torch.float64])


@pytest.mark.parametrize("kernel_device", [CUDA], indirect=True)  # the interpreter truncates to bfloat16
@each_problem
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("most_rows", [0, 1000])
def test_halves_are_as_good_as_the_composed_ops(kernel_device, monkeypatch, name, dtype, autocast, most_rows):
    monkeypatch.setattr("pygraphnlp.kernels._projection.MOST_ROWS", most_rows)
    layer, x, graph = make(name, kernel_device, torch.float32 if autocast else dtype)
    graph = [each.float() if each.is_floating_point() and each.dim() == 1 else each for each in graph]

    def call(layer, *inputs):
        with torch.autocast("cuda", dtype, enabled=autocast):
            return layer(*inputs)

    actual = results(layer, x, graph, call)
    layer.lin.register_forward_hook(lambda *_: None)
    expected = results(layer, x, graph, call)
    assert count_nodes(actual[0]) == 1 < count_nodes(expected[0])
    assert [each.dtype for each in actual] == [each.dtype for each in expected]
    assert_all_near(actual, expected, 2 * TOLERANCE[dtype])  # each side has its own rounding


@on_gpu_path
@pytest.mark.parametrize("options", [{}, {"masked": True}, {"shared": True}], ids=str)
def test_large_bfloat16_gcn_goes_back_through_torchs_product(kernel_device, monkeypatch, options):
    monkeypatch.setattr("pygraphnlp.kernels._projection.MOST_ROWS", 0)
    monkeypatch.setattr("pygraphnlp.kernels.gcn.is_plain_product", lambda *_: True)
    layer, x, graph = placed(*dense(DenseGCNConv(5, 8, improved=True), **options), kernel_device, torch.bfloat16)
    if "masked" in options:
        graph[0].masked_fill_(~graph[1][:, None], torch.nan).masked_fill_(~graph[1][:, :, None], torch.nan)
    before = graph[0].clone()
    assert_all_near(results(layer, x, graph), reference_results(layer, x, graph), TOLERANCE[torch.bfloat16])
    torch.testing.assert_close(graph[0], before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kernel_device", [CUDA], indirect=True)
@pytest.mark.parametrize(("nodes", "edges"), [(700, 1400), (5000, 10_000), (9000, 30_000)])
@pytest.mark.parametrize("hub", [False, True])
@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: GCNConv(100, 256),
        lambda: GCNConv(64, 20, cached=True),
        lambda: GATConv(96, 64, heads=4),
        lambda: GATConv(32, 256),
    ],
    ids=["GCN", "cached", "GAT", "wide GAT"],
)
def test_lists_of_real_sizes(kernel_device, make_layer, nodes, edges, hub):
    layer, x, graph = listed(make_layer(), nodes=nodes, edges=edges)
    if hub:
        graph[0][1, ::2] = graph[0][0, 1::4] = 7
    problem = placed(layer, x, graph, kernel_device, torch.float32)
    actual = results(*problem)
    assert_all_near(actual, reference_results(*problem), TOLERANCE[torch.float32])
    assert all(map(torch.equal, actual, results(*problem)))


@on_gpu_path
@pytest.mark.parametrize(("make_layer", "most"), [(lambda: GCNConv(8, 8), 5), (lambda: GATConv(8, 4, heads=2), 5)])
@pytest.mark.parametrize("prepared", [False, True])
def test_few_launches(kernel_device, monkeypatch, make_layer, most, prepared):
    layer, x, (graph,) = placed(*listed(make_layer(), nodes=60, edges=600), kernel_device, torch.float32)
    if prepared:
        options = {"self_loop": 1.0, "normalize": True} if isinstance(layer, GCNConv) else {}
        graph = ops.prepare_graph(graph, len(x), **options)
    launches = []
    launcher = importlib.import_module("pygraphnlp.kernels._launch").Launcher
    monkeypatch.setattr(launcher, "launch", lambda kernel, *_: launches.append(kernel.name))
    results(layer, x, [graph])
    assert len(launches) == most - prepared, launches


@each_layer
def test_a_gradient_penalty(device, name):
    def penalty_gradients(layer, x, graph):
        (grad,) = torch.autograd.grad(layer(x, *graph).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), [x, *layer.parameters()])

    problem = make(name, device, torch.float64)
    actual = penalty_gradients(*problem)
    with forward_ad.dual_level():
        assert_all_near(actual, penalty_gradients(*problem), TOLERANCE[torch.float64])


@each_layer
@pytest.mark.parametrize(
    "call",
    [
        lambda layer, *inputs: layer(*inputs).relu_(),
        lambda layer, *inputs: layer(*inputs).sgn(),
        lambda layer, x, *graph: layer(x.mT.contiguous().mT, *graph),
        lambda layer, *inputs: checkpoint(layer, *inputs, use_reentrant=False),
    ],
    ids=["changed in place", "lazy gradient", "strided", "checkpointed"],
)
def test_corners_of_autograd(device, name, call):
    problem = make(name, device, torch.float64)
    assert_all_near(results(*problem, call), reference_results(*problem, call=call), TOLERANCE[torch.float64])


@each_layer
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_vectorised_jacobian(name):
    layer, x, graph = make(name, "cpu", torch.float64)
    jacobians = [
        torch.autograd.functional.jacobian(lambda x: layer(x, *graph)[..., :2, :2], x, vectorize=vectorize)
        for vectorize in (False, True)
    ]
    torch.testing.assert_close(*jacobians)


@pytest.mark.parametrize("name", ["dense GCN, masked and learned", "dense GAT, masked"])
def test_nan_under_the_mask_reaches_nothing(kernel_device, name):
    layer, x, graph = make(name, kernel_device)
    dirty = x.detach().masked_fill(~graph[1][..., None], torch.nan).requires_grad_()
    assert all(map(torch.equal, results(layer, x, graph), results(layer, dirty, graph)))


@each_layer
def test_only_the_needed_gradients(kernel_device, name):
    layer, x, graph = make(name, kernel_device)
    leaves = [x, *layer.parameters()]
    expected = torch.autograd.grad(layer(x, *graph).sum(), leaves)
    for wanted in (0, 1, -1):
        for leaf in leaves:
            leaf.requires_grad_(leaf is leaves[wanted])
        assert torch.equal(torch.autograd.grad(layer(x, *graph).sum(), leaves[wanted])[0], expected[wanted])
