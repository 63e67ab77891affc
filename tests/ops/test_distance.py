import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygraphnlp import ops, reference

from ..support.graphs import (
    TOLERANCE,
    assert_matches_reference,
    assert_near,
    assert_same_results,
    each_dtype,
    moved,
    random_mask,
    run,
)

each_p = pytest.mark.parametrize("p", [1, 2])
each_op = pytest.mark.parametrize("name", ["cdist", "minmax_adjacency"])


@each_p
def test_reference_matches_torch(p):
    x, y = torch.randn(2, 7, 5).double(), torch.randn(2, 4, 5).double()
    d = torch.cdist(x, y, p)
    low, high = d.amin((1, 2), keepdim=True), d.amax((1, 2), keepdim=True)
    torch.testing.assert_close(reference.cdist(x, y, p), d)
    torch.testing.assert_close(reference.minmax_adjacency(x, y, p), 1 - (d - low) / (high - low))


@each_op
@each_p
@each_dtype
def test_matches_reference(kernel_device, name, p, dtype):
    assert_matches_reference(name, kernel_device, dtype, x=torch.randn(2, 19, 21), p=p)
    assert_matches_reference(name, kernel_device, dtype, x=torch.randn(5, 7), y=torch.randn(18, 7), p=p)


@each_op
@each_p
@pytest.mark.parametrize("shape", [(1, 2, 1), (3, 65, 130), (1, 150, 33), (2, 47, 1100), (40, 9, 64), (1, 300, 3)])
def test_sizes_that_span_tiles(device, name, p, shape):
    batch, rows, width = shape
    x, y = torch.randn(shape), torch.randn(batch, rows // 2 + 40, width)
    assert_matches_reference(name, device, x=x, p=p)
    assert_matches_reference(name, device, x=x, y=y, p=p)
    assert_matches_reference(name, device, x=x, y=y, p=p, frozen=["x"])


@each_op
@each_p
@pytest.mark.parametrize("sizes", [(1, 700, 70), (700, 2, 70), (3, 3, 5000), (7, 9, 33)])
def test_sets_too_small_for_tiles(device, name, p, sizes):
    rows, columns, width = sizes

    def points(count):
        """Of unequal lengths. A few wide normal points lie equally far apart, so min-max would magnify rounding."""
        return torch.randn(2, count, width) * torch.linspace(1, 3, count)[:, None]

    assert_matches_reference(name, device, x=points(rows), y=points(columns), p=p)
    assert_matches_reference(name, device, x=points(8), p=p)


@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20), st.integers(2, 19)),
    p=st.sampled_from([1, 2]),
    given_arguments=st.sets(st.sampled_from(["y", "mask", "y_mask", "edge_mask", "top_k", "diagonal"])),
)
def test_any_mix_of_options(kernel_device, sizes, p, given_arguments):
    torch.manual_seed(sum(sizes))
    batch, rows, columns, width = sizes
    columns = columns if "y" in given_arguments and "diagonal" not in given_arguments else rows
    options = {
        "y": torch.randn(batch, columns, width),
        "mask": random_mask(batch, rows),
        "y_mask": random_mask(batch, columns),
        "edge_mask": random_mask(batch, rows, columns),
        "top_k": 3,
        "diagonal": 0.5,
    }
    options = {name: options[name] for name in given_arguments}
    x = torch.randn(batch, rows, width)
    assert_matches_reference("minmax_adjacency", kernel_device, torch.float64, x=x, p=p, **options)


@each_p
def test_ragged_batch_with_every_option(device, p):
    mask = torch.arange(90) < torch.tensor([[90], [3], [0], [41], [1]])
    options = {"mask": mask, "edge_mask": random_mask(5, 90, 90), "top_k": 5, "diagonal": 1.0}
    assert_matches_reference("minmax_adjacency", device, x=torch.randn(5, 90, 70), p=p, **options)


@each_p
def test_equal_rows_give_exactly_zero(kernel_device, p):
    x = (torch.randn(20, 200, device=kernel_device) + 10).requires_grad_()
    for y in (None, x.detach().clone()):
        diagonal = ops.cdist(x, y, p).diagonal()
        assert not diagonal.any()
        assert not torch.autograd.grad(diagonal.sum(), x)[0].any()


def test_close_points_far_from_the_origin(kernel_device):
    x = torch.randn(40, 1, device=kernel_device)
    x[:2, 0] = torch.tensor([512695.0, 512804.0])
    assert ops.cdist(x)[0, 1] == 109


@pytest.mark.parametrize("rows", [64, 200])
def test_each_distance_is_accurate_among_near_duplicates(device, rows):
    centres = 30 * torch.randn(4, 256) + 100
    x = centres.repeat(rows // 4, 1) + torch.randn(rows, 256) * torch.logspace(-4, 1, rows)[:, None]
    actual = assert_matches_reference("cdist", device, x=x)["out"]
    torch.testing.assert_close(actual.cpu().double(), reference.cdist(x.double()), rtol=1e-5, atol=0)


@each_p
def test_close_pairs_among_points_that_are_mostly_far_apart(device, p):
    """Most pairs then come from a form that would cancel for the rest."""
    x = torch.randn(70, 100)
    x[40:50] = x[:10] + torch.randn(10, 100) * torch.logspace(-6, 0, 10)[:, None]
    x[50:53], x[53], x[54], x[55], x[56], x[57] = 0, x[3], x[4] * 1e-25, x[5] * 1e-25, x[6] * 1e25, x[7] * 1e25
    x[58, 5] = math.nan
    for y in (None, x.clone()):
        actual = ops.cdist(**moved({"x": x, "y": y, "p": p}, device)).cpu()
        torch.testing.assert_close(actual.double(), reference.cdist(x.double(), p=p), rtol=3e-6, atol=0, equal_nan=True)
        assert torch.equal(actual[3].nan_to_num(), actual[53].nan_to_num())
    mask = ~x.isnan().any(1) & random_mask(70, keep=0.9) & (x.abs().amax(1) < 10)
    arguments = {"x": x, "p": p, "mask": mask}
    assert_same_results("minmax_adjacency", device, arguments, arguments | {"x": x.where(mask[:, None], 1e4)})


@each_op
@each_dtype
def test_cosine_matches_reference(kernel_device, name, dtype):
    assert_matches_reference(name, kernel_device, dtype, x=torch.randn(2, 19, 21), cosine=True)
    assert_matches_reference(name, kernel_device, dtype, x=torch.randn(5, 3), y=torch.randn(18, 3), cosine=True)


@each_op
def test_cosine_of_sizes_that_span_tiles(device, name):
    x, y = torch.randn(2, 70, 300) + torch.rand(2, 70, 1) * 6, torch.randn(2, 45, 300)
    assert_matches_reference(name, device, x=x, cosine=True)
    assert_matches_reference(name, device, x=x, y=y, cosine=True)
    assert_matches_reference(name, device, x=x[:, :2], y=y, cosine=True)


@pytest.mark.parametrize("by_products", [False, True])
def test_cosine_is_exact_for_equal_orthogonal_and_zero_rows(kernel_device, monkeypatch, by_products):
    if by_products:
        monkeypatch.setattr(pytest.importorskip("pygraphnlp.kernels._gram"), "PRODUCTS_FROM", 0)
    x = torch.randn(40, 32, device=kernel_device)
    x[0, 16:], x[1, :16], x[2], x[3], x[4] = 0, 0, 0, x[5], x[5] + 1e-3 * x[6]
    dist = ops.cdist(x.requires_grad_(), cosine=True)
    assert dist[0, 1] == 1 and (dist[2] == 1).all() and dist[3, 5] == 0 and not dist.diagonal()[3:].any()
    expected = 1 - torch.cosine_similarity(x[:, None].double(), x.double(), dim=-1)
    torch.testing.assert_close(dist.double(), expected, rtol=1e-4, atol=1e-12)
    assert not torch.autograd.grad(dist.sum(), x)[0][2].any()
    assert_matches_reference("minmax_adjacency", kernel_device, x=x, mask=random_mask(40), cosine=True)


@pytest.mark.parametrize("metric", [{"p": 1}, {"p": 2}, {"cosine": True}], ids=["L1", "L2", "cosine"])
@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float32, 1e-25), (torch.float32, 1e19), (torch.float64, 1e-200), (torch.float64, 1e200)]
)
def test_any_scale_gives_the_results_of_scale_1(kernel_device, metric, dtype, scale):
    x = torch.randn(2, 9, 20, dtype=dtype, device=kernel_device)
    for module in (ops, reference):
        usual, scaled = (run(module.minmax_adjacency, {"x": x * by, "diagonal": 1.0, **metric}) for by in (1, scale))
        assert_near(scaled["out"], usual["out"], TOLERANCE[dtype])
        assert_near(scaled["x"] * scale, usual["x"], TOLERANCE[dtype])


@pytest.mark.parametrize("by_products", [False, True])
def test_scales_mixed_in_one_graph(kernel_device, monkeypatch, by_products):
    if by_products:
        monkeypatch.setattr(pytest.importorskip("pygraphnlp.kernels._gram"), "PRODUCTS_FROM", 0)
    x = torch.randn(36, 32, device=kernel_device) * torch.logspace(-30, 30, 36, device=kernel_device)[:, None]
    actual, expected = run(ops.cdist, {"x": x}), run(reference.cdist, {"x": x.double()})
    torch.testing.assert_close(actual["out"].double(), expected["out"], rtol=2e-6, atol=0)
    assert_near(actual["x"], expected["x"], 1e-5)


@pytest.mark.parametrize("leading", [((3,), ()), ((), (3,)), ((1,), (3,)), ((3,), (1,)), ((2, 1), (3,)), ((2, 3), ())])
def test_leading_sizes_broadcast(device, leading):
    x, y = torch.randn(*leading[0], 6, 4), torch.randn(*leading[1], 5, 4)
    out = assert_matches_reference("cdist", device, x=x, y=y)["out"]
    torch.testing.assert_close(out.cpu(), torch.cdist(x, y))
    if x.ndim < 4:
        assert_matches_reference("minmax_adjacency", device, x=x, y=y, y_mask=random_mask(5))


@each_p
def test_ties_share_the_gradient(kernel_device, p):
    corners = torch.tensor([[0.0, 0], [0, 3], [4, 0], [4, 3]])
    assert_matches_reference("minmax_adjacency", kernel_device, x=corners, p=p, diagonal=1.0)
    assert_matches_reference("minmax_adjacency", kernel_device, x=corners, y=corners + 1, p=p, top_k=2)


def test_equal_distances_give_ones(kernel_device):
    x = torch.ones(2, 3, 4, device=kernel_device, requires_grad=True)
    adj = ops.minmax_adjacency(x, mask=torch.tensor([1, 1, 0], device=kernel_device))
    assert adj.tolist() == [[[1, 1, 0], [1, 1, 0], [0, 0, 0]]] * 2
    assert not torch.autograd.grad(adj.sum(), x)[0].any()


def test_fused_top_k_equals_the_two_ops(kernel_device):
    x = torch.randint(4, (2, 30, 3), device=kernel_device).float()
    fused = ops.minmax_adjacency(x, p=1, top_k=4)
    assert torch.equal(fused, ops.topk_sparsify(ops.minmax_adjacency(x, p=1), 4))


@each_p
@pytest.mark.parametrize("junk", [math.nan, math.inf])
def test_what_lies_under_a_mask_is_ignored(kernel_device, p, junk):
    x, mask = torch.randn(2, 11, 5), random_mask(2, 11)
    for masks in ({"mask": mask}, {"edge_mask": mask[:, :, None] & mask[:, None, :]}):
        arguments = {"x": x, "p": p, **masks}
        dirty = arguments | {"x": x.where(mask[..., None], junk)}
        assert_same_results("minmax_adjacency", kernel_device, arguments, dirty)


@each_p
def test_nan_spreads_through_its_own_graph_only(kernel_device, p):
    x = torch.randn(2, 6, 3, device=kernel_device)
    x[0, 2, 1] = math.nan
    assert torch.equal(ops.cdist(x, p=p).isnan(), reference.cdist(x, p=p).isnan())
    adj = ops.minmax_adjacency(x.requires_grad_(), p=p)
    (gradient,) = torch.autograd.grad(adj.sum(), x)
    assert adj[0].isnan().all() and gradient[0, 2].isnan().any()
    assert adj[1].isfinite().all() and gradient[1].isfinite().all()


def test_backward_of_wide_rows(device):
    """All the differences at once would take 16 GiB."""
    x = torch.randn(64, 64, 16384, device=device, requires_grad=True)
    ops.cdist(x, p=1).sum().backward()
    last = x.detach()[-1, :, -100:]
    assert torch.equal(x.grad[-1, :, -100:], 2 * (last[:, None] - last).sign().sum(1))
