import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygraphnlp import ops, reference

from ..support.graphs import assert_matches_reference, assert_same_results, each_dtype, random_mask

NAN, INF = math.nan, math.inf


def kept_columns(function, row, k, device, allowed=None):
    adj = torch.tensor([row], device=device, requires_grad=True)
    edge_mask = None if allowed is None else torch.tensor([allowed], device=device)
    out = function(adj, k, edge_mask=edge_mask)
    kept = torch.autograd.grad(out.sum(), adj)[0]
    torch.testing.assert_close(out, adj.where(kept == 1, 0), rtol=0, atol=0, equal_nan=True)
    return kept[0].nonzero().flatten().tolist()


@each_dtype
@pytest.mark.parametrize(("shape", "k"), [((2, 5, 5), 2), ((3, 37), 8), ((1, 3, 130), 17), ((1, 2, 700), 333)])
def test_matches_reference(kernel_device, dtype, shape, k):
    assert_matches_reference("topk_sparsify", kernel_device, dtype, adj=torch.randn(shape), k=k)


@pytest.mark.parametrize("columns", [1, 15, 16, 17, 33, 64, 65, 129, 257, 513, 5000, 70000])
def test_every_length_and_k(device, columns):
    smooth = torch.randn(5, columns, device=device)
    for adj in (smooth, smooth.round(), smooth.sort().values, smooth.relu()):
        for k in {0, 1, 2, 8, 9, 16, 17, 32, 33, 100, columns // 2, columns - 1, columns, columns + 1}:
            assert torch.equal(ops.topk_sparsify(adj, k), reference.topk_sparsify(adj.cpu(), k).to(device)), k


@pytest.mark.parametrize("k", [1, 3, 8, 15])
def test_long_rows_whose_largest_share_a_lane(device, k):
    adj = torch.randn(19, 1500, device=device)
    adj[:, 5::16] += 10
    for values in (adj, adj.round()):
        assert torch.equal(ops.topk_sparsify(values, k).cpu(), reference.topk_sparsify(values.cpu(), k))


def test_lowest_index_wins_a_tie(kernel_device):
    row = [3.0, 2, 3, 2, 1, 1]
    assert kept_columns(ops.topk_sparsify, row, 2, kernel_device) == [0, 2]
    assert kept_columns(ops.topk_sparsify, row, 3, kernel_device) == [0, 1, 2]


@given(
    entries=st.lists(
        st.tuples(st.sampled_from([NAN, -NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 2.5, 1e-40]), st.booleans()),
        min_size=1,
        max_size=70,
    ),
    k=st.integers(0, 40),
)
def test_agrees_with_sorting_in_python(kernel_device, entries, k):
    row, allowed = zip(*entries, strict=True)
    ranked = sorted(range(len(row)), key=lambda j: (0, 0) if math.isnan(row[j]) else (1, -row[j]))
    expected = sorted([j for j in ranked if allowed[j]][:k])
    for function in (ops.topk_sparsify, reference.topk_sparsify):
        assert kept_columns(function, row, k, kernel_device, allowed) == expected


def test_masks(kernel_device):
    masks = {"mask": random_mask(2, 19).long(), "edge_mask": random_mask(19, 19).float()}
    assert_matches_reference("topk_sparsify", kernel_device, adj=torch.randn(2, 19, 19) - 1, k=4, **masks)
    masks = {"mask": random_mask(2, 5), "y_mask": random_mask(2, 21)}
    assert_matches_reference("topk_sparsify", kernel_device, adj=torch.randn(2, 5, 21), k=4, **masks)


def test_what_lies_under_a_mask_is_ignored(kernel_device):
    adj, mask = torch.randn(2, 9, 9), random_mask(2, 9)
    dirty = adj.where(mask[:, :, None] & mask[:, None, :], NAN)
    arguments = {"adj": adj, "k": 3, "mask": mask}
    assert_same_results("topk_sparsify", kernel_device, arguments, arguments | {"adj": dirty})
