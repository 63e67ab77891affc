import importlib
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pygraphnlp import ops, reference
from pygraphnlp.ops._backends import core

from ..conftest import CUDA, EMULATED
from ..support.graphs import TOLERANCE, assert_near, each_dtype, moved, random_mask, scrambled
from ..support.peers import import_peer

METRICS = {"L1": {"p": 1}, "L2": {}, "cosine": {"cosine": True}}
each_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)


@pytest.fixture(params=["plain", "vnni", "amx"])
def dot_products(request):
    """Each of the CPU's screens."""
    wanted = request.param_index
    core.limit_dot_products(wanted)
    available = core.dot_products() == wanted
    if available:
        yield
    core.limit_dot_products(2)
    if not available:
        pytest.skip(f"this processor has no {request.param}")


def true_distances(x, p=2, cosine=False):
    """By torch, in float64, with no product."""
    x = x.cpu().double()
    if not cosine:
        return torch.cdist(x, x, p, compute_mode="donot_use_mm_for_euclid_dist")
    empty = ~x.any(1)
    halves = true_distances(x / x.norm(dim=1, keepdim=True)).square() / 2
    return halves.masked_fill(empty[:, None] | empty, 1)


def assert_exact(x, k, **metric):
    """Neighbours may differ from brute force's only where float64 cannot tell them apart."""
    edge_index = ops.knn_graph(x, k, **metric).cpu()
    distances = true_distances(x, **metric).fill_diagonal_(math.inf)
    sources = edge_index[0].view(len(x), k)
    assert torch.equal(edge_index[1], torch.arange(len(x)).repeat_interleave(k))
    assert sources.sort().values.diff().all()
    torch.testing.assert_close(distances.gather(1, sources), distances.topk(k, largest=False).values, rtol=1e-7, atol=0)


def clusters(count, width, centres, apart):
    return torch.randn(centres, width)[torch.randint(centres, (count,))] * apart + torch.randn(count, width)


def with_row(x, row, value):
    return x.index_fill(0, torch.tensor(row), value)


HARD_POINTS = {
    "normal": lambda n, d: torch.randn(n, d),
    "far from the origin": lambda n, d: torch.randn(n, d) + 1e4,
    "near-duplicates": lambda n, d: clusters(n, d, n // 30, 1e5) * 1e-5,
    "clusters": lambda n, d: clusters(n, d, 3, 30),
    "two tight clusters": lambda n, d: clusters(n, d, 2, 1e4),
    "sorted": lambda n, d: torch.randn(n, d).cumsum(0),
    "unequal lengths": lambda n, d: torch.randn(n, d) * torch.logspace(-6, 6, n)[torch.randperm(n), None],
    "one wild coordinate": lambda n, d: torch.randn(n, d) * with_row(torch.ones(d), 0, 300),
    "one wild point": lambda n, d: with_row(torch.randn(n, d), 0, 1e30),
    "copies and zeros": lambda n, d: with_row(torch.randn(n // 4, d), list(range(50)), 0)[torch.randint(n // 4, (n,))],
    "tiny": lambda n, d: torch.randn(n, d) * 1e-25,
    "huge": lambda n, d: torch.randn(n, d) * 1e19,
}


@pytest.mark.cpu
@pytest.mark.parametrize("kind", HARD_POINTS)
def test_each_screen_is_exact(dot_products, kind):
    x = HARD_POINTS[kind](601, 37)
    for metric in METRICS.values():
        assert_exact(x, 7, **metric)


@pytest.mark.parametrize("kind", HARD_POINTS)
def test_hard_points_on_each_device(device, kind):
    x = HARD_POINTS[kind](*((3001, 130) if device == "cuda" else (300, 130))).to(device)
    for metric in METRICS.values():
        assert_exact(x, 7, **metric)


@pytest.mark.parametrize(
    "sizes", [(2, 1, 1), (33, 3, 32), (1100, 2, 5), (700, 300, 100), (520, 64, 519), (40, 3000, 3)]
)
@each_metric
def test_sizes(device, metric, sizes):
    count, width, k = sizes
    assert_exact(torch.randn(count, width, device=device), k, **metric)


@pytest.mark.parametrize("kernel_device", [CUDA], indirect=True)
def test_rows_longer_than_the_registers_and_several_chunks(kernel_device):
    x = torch.randn(20_000, 96)
    for metric in METRICS.values():
        assert torch.equal(ops.knn_graph(x.cuda(), 10, **metric).cpu(), ops.knn_graph(x, 10, **metric))
    assert_matches_reference(kernel_device, x=x, k=40, diagonal=1.0, oracle=ops)


def test_agrees_with_scikit_learn():
    neighbors = import_peer("sklearn.neighbors")
    x = torch.randn(200, 9)
    for metric, name in zip(METRICS.values(), ["manhattan", "euclidean", "cosine"], strict=True):
        expected = neighbors.NearestNeighbors(n_neighbors=4, metric=name).fit(x.double()).kneighbors()[1]
        for module in (ops, reference):
            assert module.knn_graph(x, 4, **metric)[0].tolist() == expected.flatten().tolist()


def test_the_corners_of_a_rectangle(kernel_device):
    x = torch.tensor([[0.0, 0], [0, 1], [2, 0], [2, 1]], device=kernel_device)
    sources, targets = [1, 2, 0, 3, 3, 0, 2, 1], [0, 0, 1, 1, 2, 2, 3, 3]
    assert ops.knn_graph(x, 2).tolist() == [sources, targets]
    assert ops.knn_graph(x, 2, flow="target_to_source").tolist() == [targets, sources]
    assert ops.knn_graph(x, 2, loop=True).tolist() == [[0, 1, 1, 0, 2, 3, 3, 2], targets]
    batch = torch.tensor([7, 3, 7, 5], device=kernel_device)
    assert ops.knn_graph(x[:, 0], 10**12, batch).tolist() == [[2, 0], [0, 2]]


@settings(max_examples=12)
@given(
    sizes=st.tuples(st.integers(0, 45), st.integers(0, 4), st.integers(0, 9)),
    graphs=st.integers(0, 4),
    p=st.sampled_from([1, 2]),
    loop=st.booleans(),
)
def test_ties_go_to_the_lowest_index(kernel_device, sizes, graphs, p, loop):
    torch.manual_seed(sum(sizes))
    count, width, k = sizes
    batch = torch.randint(graphs, (count,)) if graphs else None
    arguments = {"x": torch.randint(3, (count, width)).float(), "k": k, "batch": batch, "p": p, "loop": loop}
    assert torch.equal(ops.knn_graph(**moved(arguments, kernel_device)).cpu(), reference.knn_graph(**arguments))


@pytest.mark.parametrize("width", [3, 40])
def test_ties_among_many_points(device, width):
    x = (torch.rand(700, width) < 2 / width).float()
    assert torch.equal(ops.knn_graph(x.to(device), 6).cpu(), reference.knn_graph(x, 6))
    assert_matches_reference(device, x=x[:300], k=6, diagonal=1.0)


@each_metric
def test_nan_ranks_last(kernel_device, metric):
    x = with_row(torch.randn(12, 5), 3, math.nan)
    for k in (4, 11):
        assert torch.equal(ops.knn_graph(x.to(kernel_device), k, **metric).cpu(), reference.knn_graph(x, k, **metric))
    batch = (torch.arange(12) >= 6).long()
    x = x.to(kernel_device).requires_grad_()
    edge_index, weights = ops.minmax_edges(x, 2, batch=batch.to(kernel_device), **metric)
    assert torch.equal(weights.isnan(), edge_index[1] < 6)
    assert torch.autograd.grad(weights.sum(), x)[0][6:].isfinite().all()


def edges_and_gradients(function, arguments):
    leaves = {name: arguments[name].detach().requires_grad_() for name in "xy" if name in arguments}
    edge_index, weights = function(**arguments | leaves)
    upstream = ((edge_index[0] * 7 + edge_index[1] * 3) % 17 - 6) / 8
    return edge_index.cpu(), weights.detach(), *torch.autograd.grad(weights, [*leaves.values()], upstream.to(weights))


def assert_matches_reference(device, dtype=torch.float32, oracle=reference, **arguments):
    arguments = moved(arguments, "cpu", dtype)
    edge_index, *actual = edges_and_gradients(ops.minmax_edges, moved(arguments, device))
    expected_index, *expected = edges_and_gradients(oracle.minmax_edges, moved(arguments, "cpu", torch.float64))
    assert torch.equal(edge_index, expected_index)
    for value, wanted, what in zip(actual, expected, ["weights", "x", "y"], strict=False):
        assert value.dtype == dtype
        assert_near(value, wanted, TOLERANCE[dtype], what)


@each_metric
@each_dtype
def test_minmax_edges_in_each_dtype(kernel_device, metric, dtype):
    assert_matches_reference(kernel_device, dtype, x=scrambled(torch.randn(2, 13, 21)), k=3, diagonal=0.5, **metric)


@settings(max_examples=12)
@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20), st.integers(2, 19), st.integers(0, 6)),
    metric=st.sampled_from(list(METRICS.values())),
    given_arguments=st.sets(st.sampled_from(["y", "mask", "y_mask", "edge_mask", "diagonal"])),
)
def test_the_edges_are_the_entries_that_minmax_adjacency_keeps(kernel_device, sizes, metric, given_arguments):
    torch.manual_seed(sum(sizes))
    batch, rows, columns, width, k = sizes
    columns = columns if "y" in given_arguments and "diagonal" not in given_arguments else rows
    options = {
        "y": torch.randn(batch, columns, width).double(),
        "mask": random_mask(batch, rows),
        "y_mask": random_mask(batch, columns),
        "edge_mask": random_mask(batch, rows, columns),
        "diagonal": 0.5,
    }
    arguments = {"x": torch.randn(batch, rows, width).double(), **metric}
    arguments |= {name: options[name] for name in given_arguments}
    assert_matches_reference(kernel_device, torch.float64, k=k, **arguments)
    (sources, targets), weights = reference.minmax_edges(k=k, **arguments)
    assert torch.equal(sources // columns, targets // rows)
    dense = weights.new_zeros(batch * rows, columns).index_put((targets, sources % columns), weights, accumulate=True)
    torch.testing.assert_close(dense.view(batch, rows, columns), reference.minmax_adjacency(top_k=k, **arguments))


@each_metric
def test_large_graphs_with_each_option(device, metric):
    x, y = torch.randn(260, 9), torch.randn(300, 9) + 0.3
    assert_matches_reference(device, x=x, k=5, y=y, y_mask=random_mask(300, keep=0.95), **metric)
    assert_matches_reference(device, x=x, k=5, edge_mask=random_mask(260, 260, keep=0.1), diagonal=1.0, **metric)


@pytest.mark.cpu
@pytest.mark.parametrize("kind", ["normal", "clusters", "two tight clusters", "copies and zeros"])
def test_each_screen_finds_the_farthest_pair(dot_products, kind):
    x, y = HARD_POINTS[kind](1100, 37).split([520, 580])
    for metric in METRICS.values():
        distances = true_distances(torch.cat([x, y]), **metric)
        for others, d in ((None, distances[:520, :520]), (y, distances[:520, 520:])):
            weights = ops.minmax_edges(x, 5, others, **metric)[1]
            expected = 1 - (d.topk(5, largest=False).values - d.min()) / (d.max() - d.min())
            torch.testing.assert_close(weights, expected.flatten().float(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("kernel_device", [CUDA, EMULATED], indirect=True)
def test_points_along_one_axis_tie_by_cosine(kernel_device):
    x = torch.cat([torch.eye(2).repeat(4, 1), torch.ones(8, 2)]) * (torch.rand(16, 2) + 0.1)
    found = ops.knn_graph(x.to(kernel_device), 15, cosine=True)
    assert torch.equal(found.cpu(), reference.knn_graph(x.double(), 15, cosine=True))


def test_word_counts_whose_pairs_mostly_tie_for_the_farthest(device):
    x = with_row(torch.rand(270, 40) * (torch.rand(270, 40) < 0.1), [5, 100], 0)
    assert_matches_reference(device, x=x, k=3, cosine=True, diagonal=0.0)


@pytest.mark.parametrize("kernel_device", [CUDA, EMULATED], indirect=True)
@pytest.mark.parametrize("layout", ["one graph", "padded", "sorted batch", "unsorted batch"])
def test_gpu_chunks(kernel_device, monkeypatch, layout):
    module = importlib.import_module("pygraphnlp.kernels.knn")
    for name, value in {"CHUNK_PAIRS": 300, "CHUNK_COORDINATES": 200, "MOST_ROWS_OF_A_BATCH": 7}.items():
        monkeypatch.setattr(module, name, value)
    x, batch = torch.randn(30, 6), torch.randint(4, (30,))
    masks = {"mask": random_mask(30, keep=0.9), "edge_mask": random_mask(30, 30)}
    arguments = {
        "one graph": {"x": x, **masks},
        "padded": {"x": x.view(3, 10, 6), "mask": masks["mask"].view(3, 10)},
        "sorted batch": {"x": x, "batch": batch.sort().values},
        "unsorted batch": {"x": x, "batch": batch, **masks},
    }
    assert_matches_reference(kernel_device, k=3, diagonal=1.0, **arguments[layout])


@each_metric
def test_each_graph_of_a_batch_vector_is_scaled_alone(kernel_device, metric):
    x = torch.randn(3, 9, 4, device=kernel_device) * torch.tensor([1, 10, 100], device=kernel_device)[:, None, None]
    batch = torch.arange(27, device=kernel_device) // 9
    padded, flat = ops.minmax_edges(x, 3, **metric), ops.minmax_edges(x.flatten(0, 1), 3, batch=batch, **metric)
    assert all(map(torch.equal, padded, flat))


@each_metric
def test_what_lies_under_a_mask_is_ignored(kernel_device, metric):
    x, mask = torch.randn(2, 11, 5), random_mask(2, 11)
    for masks in ({"mask": mask}, {"edge_mask": mask[:, :, None] & mask[:, None, :]}):
        clean, dirty = (
            edges_and_gradients(ops.minmax_edges, moved({"x": points, "k": 3, **masks, **metric}, kernel_device))
            for points in (x, x.where(mask[..., None], math.nan))
        )
        assert all(map(torch.equal, clean, dirty))


@each_metric
@pytest.mark.parametrize("scale", [2.0**-83, 2.0**63])
def test_minmax_edges_at_any_scale(kernel_device, metric, scale):
    x = torch.randn(20, 7, device=kernel_device)
    usual, scaled = (edges_and_gradients(ops.minmax_edges, {"x": x * by, "k": 3, **metric}) for by in (1, scale))
    torch.testing.assert_close((*scaled[:2], scaled[2] * scale), usual)


@pytest.mark.parametrize("sizes", [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_dimensions(kernel_device, sizes):
    assert_matches_reference(kernel_device, x=torch.randn(sizes), k=2, diagonal=1.0)
    assert_matches_reference(kernel_device, x=torch.randn(2, 3, sizes[2]), y=torch.randn(sizes[1:]), k=2)


def test_the_same_bits_on_every_thread_count(device):
    arguments, threads = {"x": clusters(1500, 40, 5, 10).to(device), "k": 8, "diagonal": 1.0}, torch.get_num_threads()
    expected = edges_and_gradients(ops.minmax_edges, arguments)
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            assert all(map(torch.equal, edges_and_gradients(ops.minmax_edges, arguments), expected))
    finally:
        torch.set_num_threads(threads)


def test_derivatives_by_each_route(device):
    def weights(x):
        return ops.minmax_edges(x, 2, diagonal=1.0, cosine=True)[1]

    x = torch.randn(2, 5, 3, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(weights, x, check_forward_ad=True)
    torch.testing.assert_close(torch.func.jacrev(weights)(x), torch.autograd.functional.jacobian(weights, x))


@pytest.mark.parametrize("name", ["knn_graph", "minmax_edges"])
@pytest.mark.parametrize("batched", [False, True])
def test_opcheck_and_compile(device, name, batched):
    def sample(count, width):
        batch = torch.randint(2, (count,), device=device) if batched else None
        return torch.randn(count, width, device=device, requires_grad=name == "minmax_edges"), batch

    def call(x, batch):
        return getattr(ops, name)(x, 70 if batched else 3, batch=batch)

    def results(function, x, batch):
        out = function(x, batch)
        return (out, torch.autograd.grad(out[1].square().sum(), x)) if x.requires_grad else out

    x, batch = sample(9, 4)
    # opcheck's own test of gradients adds up the outputs in the first one's dtype, which here is an integer.
    torch.library.opcheck(getattr(torch.ops.pygraphnlp, name).default, (x.detach(), 3), {"batch": batch})
    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, sizes in [("default", (11, 5)), ("fail_on_recompile", (14, 7))]:
        with torch.compiler.set_stance(stance):
            arguments = sample(*sizes)
            torch.testing.assert_close(results(compiled, *arguments), results(call, *arguments))


@pytest.mark.parametrize("name", ["knn_graph", "minmax_edges"])
@pytest.mark.parametrize(
    "wrong",
    [
        {"x": torch.ones(4, 2).long()},
        {"x": torch.ones(1, 1, 4, 2)},
        {"k": -1},
        {"k": 1.5},
        {"p": 3},
        {"p": 1, "cosine": True},
        {"batch": torch.zeros(4)},
        {"batch": torch.zeros(3).long()},
        {"batch": torch.zeros(4, device="meta").long()},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_errors_name_the_argument(name, wrong):
    with pytest.raises((TypeError, ValueError), match=rf"^{next(iter(wrong))}\b"):
        getattr(ops, name)(**{"x": torch.ones(4, 2), "k": 2} | wrong)


def test_options_that_do_not_fit():
    with pytest.raises(ValueError, match=r"^flow"):
        ops.knn_graph(torch.ones(4, 2), 2, flow="up")
    with pytest.raises(ValueError, match=r"^batch"):
        ops.minmax_edges(torch.ones(4, 2), 2, torch.ones(4, 2), batch=torch.zeros(4).long())
