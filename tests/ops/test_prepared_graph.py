"""Graphs that are prepared once, against the reference on the edge list that they came from."""

import copy
import functools

import pytest
import torch

from pygraphnlp import ops, reference
from pygraphnlp.nn.gat import GATConv
from pygraphnlp.nn.gcn import GCNConv

from ..support.graphs import (
    TOLERANCE,
    assert_matches_reference,
    assert_near,
    moved,
    random_adjacency,
    random_edges,
    random_mask,
    run,
)

OPTIONS = {
    "plain": {},
    "loops": {"self_loop": 2.0, "keep_loops": True},
    "symmetric": {"self_loop": 1.0, "normalize": True},
    "rows": {"row_normalize": True},
}


def assert_same_as_the_list(through_graph, formula, arguments, device, frozen=()):
    actual = run(through_graph, moved(arguments, device), frozen)
    expected = run(formula, moved(arguments, "cpu", torch.float64), frozen)
    for what, value in actual.items():
        assert_near(value, expected[what], TOLERANCE[torch.float32], what)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("when", ["prepared", "both", "called"])
@pytest.mark.parametrize("frozen", [(), ("edge_weight",)])
def test_gcn(kernel_device, options, when, frozen):
    def through_graph(h, edge_index, edge_weight, bias):
        graph = ops.prepare_graph(edge_index, 9, edge_weight, **({} if when == "called" else options))
        return ops.gcn_aggregate_edges(
            h, graph, bias=bias, activation="tanh", **({} if when == "prepared" else options)
        )

    formula = functools.partial(reference.gcn_aggregate_edges, activation="tanh", **options)
    arguments = {"h": torch.randn(2, 9, 5), "edge_index": random_edges(9, 30)}
    arguments |= {"edge_weight": torch.rand(30) + 0.1, "bias": torch.randn(5)}
    assert_same_as_the_list(through_graph, formula, arguments, kernel_device, frozen)


@pytest.mark.parametrize("channels", [1, 16, 20, 33, 128, 150])
@pytest.mark.parametrize(("sources", "targets", "edges"), [(7, 4, 0), (3, 11, 900), (20_000, 50, 3000)])
def test_two_sets_of_nodes(device, sources, targets, edges, channels):
    def through_graph(h, edge_index):
        return ops.gcn_aggregate_edges(h, ops.prepare_graph(edge_index, (sources, targets)))

    def formula(h, edge_index):
        return h.new_zeros(targets, channels).index_add(0, edge_index[1], h[edge_index[0]])

    arguments = {"h": torch.randn(sources, channels), "edge_index": random_edges(sources, edges, targets)}
    assert_same_as_the_list(through_graph, formula, arguments, device)


@pytest.mark.cpu
def test_a_crowded_graph_goes_a_block_of_sources_at_a_time(monkeypatch):
    monkeypatch.setattr("pygraphnlp.ops.edges.SHORTEST_BLOCK", 7)

    def through_graph(h, edge_index, bias):
        graph = ops.prepare_graph(edge_index, 30)
        assert len(graph.incoming[0]) == len(graph.outgoing[0]) == 4 * 30 + 1 + 2000
        return ops.gcn_aggregate_edges(h, graph, bias=bias)

    arguments = {"h": torch.randn(2, 30, 150), "edge_index": random_edges(30, 2000), "bias": torch.randn(150)}
    assert_same_as_the_list(through_graph, reference.gcn_aggregate_edges, arguments, "cpu")


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_sparse_features_and_a_sparse_matrix(device, layout):
    layer = GCNConv(7, 3, normalize=False).to(device)
    torch.nn.init.normal_(layer.bias)
    x, adj = random_adjacency(9, 7).to(device), random_adjacency(9, 9).to(device)
    outs = (
        layer(x.to_sparse(layout=layout), adj.to_sparse(layout=layout)).relu_(),
        (adj @ x @ layer.lin.weight.T + layer.bias).relu(),
    )
    torch.testing.assert_close(*[(out, torch.autograd.grad(out.sin().sum(), list(layer.parameters()))) for out in outs])


def test_gat(kernel_device):
    def through_graph(h, edge_index, **others):
        return ops.gat_aggregate_edges(h, ops.prepare_graph(edge_index, 9), **others, self_loops=True)

    arguments = {"h": torch.randn(9, 2, 5), "edge_index": random_edges(9, 30)}
    arguments |= {"att_src": torch.randn(2, 5), "att_dst": torch.randn(2, 5)}
    formula = functools.partial(reference.gat_aggregate_edges, self_loops=True)
    assert_same_as_the_list(through_graph, formula, arguments, kernel_device)


@pytest.mark.parametrize("density", [0.03, 0.6])
def test_row_normalisation(kernel_device, density):
    options = {"h": torch.randn(2, 40, 5), "mask": random_mask(2, 40), "self_loop": 2.0, "row_normalize": True}
    assert_matches_reference(
        "gcn_aggregate", kernel_device, adj=random_adjacency(2, 40, 40, density=density), **options
    )
    edges = {"edge_index": random_edges(40, 90), "edge_weight": torch.rand(90) + 0.1}
    assert_matches_reference("gcn_aggregate_edges", kernel_device, **edges, **options, min_degree=2.5)


def test_row_normalisation_is_the_weighted_mean():
    h, adj = torch.randn(6, 3), torch.rand(6, 6)
    torch.testing.assert_close(ops.gcn_aggregate(h, adj, row_normalize=True), adj / adj.sum(1, keepdim=True) @ h)


@pytest.mark.parametrize("route", ["list", "prepared", "attention"])
def test_a_hub_of_a_million_edges_keeps_float32s_accuracy(device, route):
    edges = torch.stack([torch.arange(10**6) % 1000, torch.zeros(10**6, dtype=torch.int64)]).to(device)
    h = torch.full((1000, 2), 0.1, device=device)
    if route == "attention":
        out = ops.gat_aggregate_edges(h[:, None], edges, h[:1], h[:1])[:, 0]
    else:
        graph = edges if route == "list" else ops.prepare_graph(edges, 1000, row_normalize=True)
        out = ops.gcn_aggregate_edges(h, graph, row_normalize=True)
    torch.testing.assert_close(out[0], h[0], rtol=1e-5, atol=0)


def test_later_changes_do_not_reach_it():
    h, edges, weights = torch.randn(5, 3), random_edges(5, 9), torch.rand(9)
    expected, graph = ops.gcn_aggregate_edges(h, edges, weights), ops.prepare_graph(edges, 5, weights)
    edges.zero_(), weights.zero_()
    for mask in (None, torch.ones(5)):
        torch.testing.assert_close(ops.gcn_aggregate_edges(h, copy.deepcopy(graph), mask=mask), expected)


def test_one_prepared_for_inference_can_train():
    with torch.inference_mode():
        graph = ops.prepare_graph(random_edges(5, 9), 5)
    h = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda h: ops.gcn_aggregate_edges(h, graph).sin(), h)


@pytest.mark.parametrize("make_layer", [lambda: GCNConv(4, 3), lambda: GATConv(4, 3)], ids=["GCN", "GAT"])
def test_layers_take_one_compiled_or_not(device, make_layer):
    layer, x, edges = make_layer().to(device), torch.randn(5, 4, device=device), random_edges(5, 9).to(device)
    graphs = [ops.prepare_graph(edges, 5)]
    if isinstance(layer, GCNConv):
        graphs.append(ops.prepare_graph(edges, 5, self_loop=1.0, normalize=True, keep_loops=True))
    for graph in graphs:
        for call in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager")):
            torch.testing.assert_close(call(x, graph), layer(x, edges))
        torch.testing.assert_close(layer(x[None], graph)[0], layer(x, edges))


def test_a_cache_follows_its_layer_and_compiles():
    layer, x, edges = GCNConv(4, 3, cached=True), torch.randn(5, 4), random_edges(5, 9)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for _ in range(2):
        compiled(x, edges).sum().backward()
    plain = GCNConv(4, 3).double()
    plain.load_state_dict(layer.state_dict())
    assert_near(layer.double()(x.double(), edges), plain(x.double(), edges), TOLERANCE[torch.float64])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda h, edges: ops.prepare_graph(edges, 2), "edge_index holds"),
        (lambda h, edges: ops.prepare_graph(edges, (3, 4), normalize=True), "as many sources as targets"),
        (lambda h, edges: ops.prepare_graph(edges, 3, torch.ones(5)), "edge_weight must have shape"),
        (lambda h, edges: ops.prepare_graph(edges, 3, normalize=True, row_normalize=True), "choose one"),
        (lambda h, edges: ops.gcn_aggregate_edges(h, ops.prepare_graph(edges, 4)), "prepared for 4"),
        (lambda h, edges: GCNConv(2, 2)(h, ops.prepare_graph(edges, 3, row_normalize=True)), "another normalisation"),
        (lambda h, edges: GCNConv(2, 2)(h, ops.prepare_graph(edges, 3, h[0]), h[0]), "weights of its own"),
        (lambda h, edges: GATConv(2, 2)(h, ops.prepare_graph(edges, 3, h[0])), "GAT weighs edges itself"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        call(torch.ones(3, 2), torch.tensor([[0, 1], [1, 2]]))
