"""The Triton kernels' paths for large inputs, at small sizes with their thresholds lowered."""

import importlib
import math

import pytest
import torch

from pygraphnlp import ops, reference
from pygraphnlp.ops.edges import sort_edges

from ..conftest import CUDA, EMULATED
from ..support.graphs import (
    assert_matches_reference,
    assert_same_results,
    moved,
    random_adjacency,
    random_edges,
    random_mask,
    run,
)

pytest.importorskip("triton")
pytestmark = pytest.mark.parametrize("kernel_device", [CUDA, EMULATED], indirect=True)

AS_A_LAYER = {"self_loop": 2.0, "normalize": True}
DROPOUT = {"dropout": 0.4, "seed": torch.tensor([2**32 - 5])}


def module(name):
    return importlib.import_module(f"pygraphnlp.kernels.{name}")


@pytest.fixture
def launches(monkeypatch):
    """The arguments of each kernel's launches, by the kernel's name."""
    launcher_type = module("_launch").Launcher
    launch, seen = launcher_type.launch, {}

    def record(launcher, variant, programs, first, args):
        seen.setdefault(launcher.name, []).append(args)
        launch(launcher, variant, programs, first, args)

    monkeypatch.setattr(launcher_type, "launch", record)
    return seen


@pytest.fixture
def with_products(monkeypatch):
    monkeypatch.setattr(module("_gram"), "PRODUCTS_FROM", 0)


@pytest.fixture
def with_lists(monkeypatch):
    for name, value in {"LISTS_FROM_NODES": 1, "LISTS_FROM_WORK": 0, "MIN_CAPACITY": 8}.items():
        monkeypatch.setattr(module("_matrix"), name, value)


@pytest.fixture
def with_pieces(monkeypatch):
    for name in ("UNCUT", "SHORTEST_PIECE"):
        monkeypatch.setattr(module("_walk"), name, 4)


def attention_arguments(*shape):
    att_src, att_dst = torch.randn(2, *shape[-2:]) / shape[-1] ** 0.5
    return {"h": torch.randn(shape), "att_src": att_src, "att_dst": att_dst}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_distances_by_products(kernel_device, with_products, launches, dtype):
    x, y = torch.randn(1, 140, 40) + 10, torch.randn(1, 70, 40) + 10
    options = {"mask": random_mask(1, 140), "diagonal": 1.0}
    assert_matches_reference("minmax_adjacency", kernel_device, dtype, x=x, **options)
    assert_matches_reference("cdist", kernel_device, dtype, x=x, y=y)
    assert launches["_split_points"]


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_products_serve_points_far_from_the_origin(kernel_device, with_products, monkeypatch, scale):
    """The points change once they are split, so a distance that came from their differences would show."""
    x = (torch.randn(1, 70, 100, device=kernel_device) + 1000) * scale
    split = module("_gram").split_points(x, None, None, None, True)
    monkeypatch.setattr(module("distance"), "split_points", lambda *arguments: split)
    actual = ops.cdist(torch.zeros_like(x))
    torch.testing.assert_close(actual.double(), reference.cdist(x.double()), rtol=1e-6, atol=0)


def test_products_leave_near_duplicates_to_the_differences(kernel_device, with_products, launches):
    x = (30 * torch.randn(4, 64) + 100).repeat(20, 1) + torch.randn(80, 64) * torch.logspace(-4, 2, 80)[:, None]
    x[70] = x[5]
    results = assert_matches_reference("cdist", kernel_device, x=x)
    torch.testing.assert_close(results["out"].cpu().double(), reference.cdist(x.double()), rtol=2e-6, atol=0)
    assert torch.equal(results["out"][5], results["out"][70])
    assert launches["_split_points"]


@pytest.mark.parametrize("first_is_real", [False, True])
def test_products_ignore_what_lies_under_a_mask(kernel_device, with_products, launches, first_is_real):
    x, mask = torch.randn(70, 32), random_mask(70)
    mask[0] = first_is_real
    for masks, junk in (({"mask": mask}, math.nan), ({"edge_mask": mask[:, None] & mask}, 0.0)):
        dirty = {"x": x.where(mask[:, None], junk), **masks}
        assert_same_results("minmax_adjacency", kernel_device, {"x": x, **masks}, dirty)
    assert launches["_split_points"]


def test_products_keep_nan_to_its_own_pairs(kernel_device, with_products):
    x = torch.randn(70, 32, device=kernel_device)
    x[0, 3] = x[9, 1] = math.nan
    torch.testing.assert_close(ops.cdist(x), reference.cdist(x), equal_nan=True)


def test_large_tiles_of_differences(kernel_device, monkeypatch):
    monkeypatch.setattr(module("distance"), "LARGE_FROM_PAIRS", 0)
    monkeypatch.setattr(module("_distance_backward"), "LARGE_FROM_ELEMENTS", 0)
    options = {"edge_mask": random_mask(70, 70), "p": 1}
    assert_matches_reference("minmax_adjacency", kernel_device, x=torch.randn(70, 11), **options)


def test_a_graph_of_many_tiles_and_rows_too_long_for_registers(kernel_device, launches):
    x, y = torch.randn(2, 2, device=kernel_device), torch.randn(8300, 2, device=kernel_device)
    expected = reference.minmax_adjacency(x, y, p=1, top_k=3)
    torch.testing.assert_close(ops.minmax_adjacency(x, y, p=1, top_k=3), expected)
    assert launches["_scale_and_keep_top"][0][1].tiles == 1


@pytest.mark.parametrize("k", [0, 5, 300, 9000])
def test_top_k_of_rows_too_long_for_registers(kernel_device, k):
    adj = torch.randn(2, 20000, device=kernel_device)
    adj[1] = adj[1].round()
    allowed = random_mask(2, 20000).to(kernel_device)
    expected = reference.topk_sparsify(adj, k, edge_mask=allowed)
    assert torch.equal(ops.topk_sparsify(adj, k, edge_mask=allowed), expected)


@pytest.mark.parametrize("k", [17, 32, 33, 100, 128])
def test_top_k_bounded_by_each_lane(kernel_device, k):
    """Rows of 400 have 32 lanes. Here some lanes hold all the large entries, few distinct ones, or none allowed."""
    adj, allowed = torch.randn(5, 400), torch.ones(5, 400, dtype=torch.bool)
    adj[1, ::32] += 100
    adj[2] = adj[2].round()
    adj[3, :200] = math.nan
    allowed[4, 5::32] = False
    expected = reference.topk_sparsify(adj, k, edge_mask=allowed)
    actual = ops.topk_sparsify(adj.to(kernel_device), k, edge_mask=allowed.to(kernel_device))
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


def mostly_sparse(graphs, nodes):
    """Only the second tile of rows, and only the first of columns, has a list that overflows."""
    adj = random_adjacency(graphs, nodes, nodes, density=0.02)
    adj[:, -1], adj[:, :, 2] = 0.5, 0.25
    return adj


def assert_lists_served_some_tiles(launches):
    for args in launches["_scan"]:
        index, _, nodes, capacity = args[4:8]
        fits = (index[:nodes] <= capacity).view(args[0].shape[0], -1)
        assert fits[:, :64].all() != fits[:, 64:].all()


@pytest.mark.parametrize("graphs", [1, 2])
def test_gcn_lists_the_sparse_rows_of_a_matrix(kernel_device, with_lists, launches, graphs):
    mask = random_mask(2, 70).index_fill(1, torch.tensor([2, 69]), True)
    arguments = {"h": torch.randn(2, 70, 9), "adj": mostly_sparse(graphs, 70), "bias": torch.randn(9)}
    assert_matches_reference("gcn_aggregate", kernel_device, **arguments, mask=mask, **AS_A_LAYER)
    assert_lists_served_some_tiles(launches)


def test_gcn_lists_long_rows_of_a_rectangular_matrix(kernel_device, with_lists, launches):
    arguments = {"h": torch.randn(600, 3), "adj": random_adjacency(5, 600, density=0.01)}
    assert_matches_reference("gcn_aggregate", kernel_device, **arguments, frozen=["adj"])
    assert launches["_scan"]


def test_gat_lists_the_sparse_rows_of_a_matrix(kernel_device, with_lists, launches):
    mask = random_mask(2, 70).index_fill(1, torch.tensor([2, 69]), True)
    arguments = attention_arguments(2, 70, 2, 5) | {"adj": mostly_sparse(2, 70), "mask": mask}
    assert_matches_reference("gat_aggregate", kernel_device, **arguments, self_loops=True, **DROPOUT)
    assert_lists_served_some_tiles(launches)


@pytest.mark.parametrize("name", ["gcn_aggregate", "gat_aggregate"])
def test_matrices_of_several_tiles_and_blocks(kernel_device, name):
    arguments = {"adj": random_adjacency(70, 70), "mask": random_mask(70)}
    if name == "gcn_aggregate":
        arguments |= {"h": torch.randn(70, 130), "activation": "tanh", **AS_A_LAYER}
    else:
        arguments |= attention_arguments(70, 2, 70) | DROPOUT
    assert_matches_reference(name, kernel_device, **arguments)


@pytest.mark.parametrize(("nodes", "adj_dtype"), [(72, torch.bfloat16), (136, torch.float32)])
def test_gcn_scales_the_weights_of_bfloat16_features(kernel_device, monkeypatch, launches, nodes, adj_dtype):
    monkeypatch.setattr(module("gcn"), "LARGE_FROM_ELEMENTS", 0)
    monkeypatch.setattr(module("gcn"), "_on_hopper", lambda h: True)
    h, mask = torch.randn(2, nodes, 136).bfloat16(), random_mask(2, nodes)
    hidden = ~(mask[:, :, None] & mask[:, None, :]) | torch.eye(nodes, dtype=torch.bool)
    adj = random_adjacency(2, nodes, nodes, density=0.5).to(adj_dtype).masked_fill(hidden, math.nan)
    arguments = {"h": h.where(mask[:, :, None], math.nan), "adj": adj, "mask": mask, **AS_A_LAYER}
    actual = run(ops.gcn_aggregate, moved(arguments, kernel_device), ["adj"])
    expected = run(reference.gcn_aggregate, moved(arguments, "cpu", torch.float64), ["adj"])
    for what, value in actual.items():
        # The result's own rounding, and no more.
        torch.testing.assert_close(value.cpu().double(), expected[what], rtol=2**-7, atol=2e-5)
    assert [args[11:13] for args in launches["propagate"]] == [(False, True), (True, True)]


def edges_with_hubs(nodes):
    into, out_of = random_edges(nodes, 70, 2), random_edges(nodes, 40, 1).flip(0)
    edges = torch.cat([into, random_edges(nodes, 20), out_of], dim=1)
    return edges[:, torch.randperm(edges.shape[1])]


def test_gcn_cuts_hubs_into_pieces(kernel_device, with_pieces, launches):
    arguments = {"h": torch.randn(2, 9, 20), "edge_index": edges_with_hubs(9), "edge_weight": torch.rand(130)}
    options = {"mask": torch.arange(9) != 4, "keep_loops": True, **AS_A_LAYER}
    assert_matches_reference("gcn_aggregate_edges", kernel_device, torch.float64, **arguments, **options)
    assert launches["propagate"][0][2].piece == 5


def test_gat_cuts_hubs_into_pieces(kernel_device, with_pieces, launches):
    arguments = attention_arguments(2, 7, 2, 18) | {"edge_index": edges_with_hubs(7), "self_loops": True}
    arguments |= {"edge_scores": torch.randn(137, 2), "target_scores": torch.randn(2, 7, 2)}
    assert_matches_reference("gat_aggregate_edges", kernel_device, torch.float64, **arguments, **DROPOUT)
    assert launches["attend"][0][2].piece == 5


@pytest.mark.parametrize(("searches", "kernel"), [(0, "_index_sorted"), (10**6, "_merge_runs")])
@pytest.mark.parametrize(("sources", "targets", "count"), [(40, 300, 1100), (3, 5, 0), (0, 0, 0)])
def test_edges_are_sorted_stably(kernel_device, monkeypatch, launches, searches, kernel, sources, targets, count):
    monkeypatch.setattr(module("edges"), "MAX_SEARCHES", searches or -1)
    edge_index = random_edges(sources or 1, count, targets).to(kernel_device)
    for by_source, nodes in ((False, targets), (True, sources)):
        others, keys = edge_index.flip(0) if by_source else edge_index
        keys, order = keys.sort(stable=True)
        starts = torch.searchsorted(keys, torch.arange(nodes + 1, device=kernel_device))
        expected = torch.cat([starts, others[order], order])
        assert torch.equal(sort_edges(edge_index, sources, targets, by_source), expected)
    assert launches[kernel]


@pytest.mark.parametrize("frozen", [[], ["bias"]])
def test_sums_over_several_groups_of_nodes(kernel_device, monkeypatch, launches, frozen):
    monkeypatch.setattr(module("_tiles"), "ONE_GROUP_ROWS", 0)
    adj, bias = random_adjacency(2, 40, 40), torch.randn(20)
    arguments = {"h": torch.randn(2, 40, 20), "adj": adj, "bias": bias, "activation": "relu"}
    assert_matches_reference("gcn_aggregate", kernel_device, **arguments, frozen=["adj", *frozen])
    arguments = attention_arguments(2, 40, 1, 20) | {"adj": adj, "bias": bias}
    assert_matches_reference("gat_aggregate", kernel_device, **arguments, frozen=["adj"])
    assert [args[2] for args in launches["_sum_rows"]] == [2] * (2 - len(frozen))


def test_64_bit_offsets(kernel_device, monkeypatch, with_lists, with_pieces):
    monkeypatch.setattr(module("_launch"), "NARROW_BELOW", 0)
    x, adj, listed = torch.randn(2, 9, 5), random_adjacency(2, 9, 9), {"edge_index": random_edges(9, 20)}
    assert_matches_reference("minmax_adjacency", kernel_device, x=x, top_k=3)
    assert_matches_reference("gcn_aggregate", kernel_device, h=x, adj=adj, **AS_A_LAYER)
    assert_matches_reference("gcn_aggregate_edges", kernel_device, h=x, **listed, **AS_A_LAYER)
    assert_matches_reference("gat_aggregate", kernel_device, **attention_arguments(2, 9, 1, 5), adj=adj)
    assert_matches_reference("gat_aggregate_edges", kernel_device, **attention_arguments(9, 2, 5), **listed)


def test_a_grid_beyond_the_limit_takes_several_launches(kernel_device, monkeypatch, launches):
    monkeypatch.setattr(module("_launch"), "MAX_PROGRAMS", 2)
    assert_matches_reference("cdist", kernel_device, x=torch.randn(5, 3, 4))
    assert len(launches["_sum_directions"]) == 3


@pytest.mark.parametrize(("precision", "tolerance"), [("highest", 0), ("high", 2**-14)])
def test_products_follow_torch_precision(kernel_device, request, precision, tolerance):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(precision)
    h = torch.randn(20, 30, device=kernel_device)
    out = ops.gcn_aggregate(h, torch.eye(20, device=kernel_device))
    torch.testing.assert_close(out, h, rtol=tolerance, atol=0)
    assert torch.equal(out, h) == (precision == "highest")
