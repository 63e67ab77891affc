"""The CRF ops' results, against brute force and the float64 reference."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygraphnlp import ops, reference

from ..support.crfs import (
    Chain,
    assert_close,
    every_path,
    likelihood,
    likelihood_and_gradients,
    nbest,
    random_chain,
    random_tags,
    results,
)

MASKS = ["none", "ragged", "left", "holes"]
TOLERANCE = {torch.float32: 3e-6, torch.float64: 1e-13}


def check_by_brute_force(module, chain, device, n):
    tags = random_tags(chain)
    moved = chain.to(device)
    best_tags, best_scores = module.crf_viterbi(*moved)
    paths, scores = nbest(module, moved, n)
    likelihoods, marginals = likelihood(module, moved, tags), module.crf_marginals(*moved)
    assert torch.equal(paths[:, 0], best_tags) and torch.equal(scores[:, 0], best_scores)
    for row in range(len(tags)):
        positions, ranked = every_path(chain, row)
        possible = {path: score for path, score in ranked.items() if score > -math.inf}
        expected_paths = torch.full(paths.shape[1:], -1)
        for rank, path in zip(range(n), possible, strict=False):
            expected_paths[rank, positions] = torch.tensor(path, dtype=torch.int64)
        assert paths[row].tolist() == expected_paths.tolist()
        assert_close(scores[row], [*possible.values(), *[-math.inf] * n][:n], 1e-6)

        log_partition = math.log(sum(map(math.exp, possible.values())))
        assert_close(likelihoods[row], ranked[tuple(tags[row, positions].tolist())] - log_partition, 1e-6)
        expected = torch.zeros(marginals.shape[1:], dtype=torch.float64)
        for path, score in possible.items():
            expected[positions, list(path)] += math.exp(score - log_partition)
        assert_close(marginals[row], expected, 1e-6)


@st.composite
def small_chains(draw):
    """Whole-number scores make ties, which every back end must break in the same way."""
    torch.manual_seed(draw(st.integers(0, 1000)))
    sizes = draw(st.integers(1, 3)), draw(st.integers(1, 4)), draw(st.integers(1, 4))
    chain = random_chain(*sizes, draw(st.sampled_from(MASKS)), forbid=draw(st.sampled_from([0, 0.3])))
    if draw(st.booleans()):
        chain = chain.map(lambda tensor: tensor.round() if tensor.is_floating_point() else tensor)
    return chain


@given(chain=small_chains(), n=st.sampled_from([1, 2, 7, 40]))
def test_kernels_match_brute_force(kernel_device, chain, n):
    check_by_brute_force(ops, chain, kernel_device, n)


@given(chain=small_chains(), n=st.sampled_from([1, 2, 7, 40]))
def test_reference_matches_brute_force(chain, n):
    check_by_brute_force(reference, chain.cast(torch.float64), "cpu", n)


def check_against_reference(chain, device, tolerance, tags=None):
    exact, moved = chain.cast(torch.float64), chain.to(device)
    if tags is None:
        tags = reference.crf_viterbi(*exact._replace(emissions=exact.emissions.roll(1, 0)))[0].clamp(min=0)
    expected = likelihood_and_gradients(reference, exact, tags)
    assert_close(likelihood_and_gradients(ops, moved, tags), expected, tolerance)
    assert_close(likelihood(ops, moved, tags), expected[0], tolerance)
    assert_close(ops.crf_marginals(*moved), reference.crf_marginals(*exact), tolerance)

    paths, scores = nbest(ops, moved, 3)
    expected_paths, expected_scores = nbest(reference, exact, 3)
    assert_close(scores, expected_scores, tolerance)
    assert torch.equal(paths.cpu() < 0, expected_paths < 0)
    for rank in range(3):  # rounding may choose another of two paths that score nearly the same
        path = paths[:, rank].cpu()
        rescored = reference.crf_path_score(exact.emissions, path, *exact[1:4], path >= 0)
        assert_close(rescored, expected_scores[:, rank].nan_to_num(neginf=0), tolerance)
    assert torch.equal(ops.crf_viterbi(*moved)[0], paths[:, 0])


# Both sides of each width at which a kernel changes its method.
@pytest.mark.parametrize("tags", [1, 3, 8, 16, 17, 32, 37, 48, 64, 65, 128, 131, 270])
def test_any_number_of_tags(kernel_device, tags):
    check_against_reference(random_chain(3, 6, tags, "holes"), kernel_device, TOLERANCE[torch.float32])


@pytest.mark.parametrize("tags", [2, 9, 50])
def test_float64(kernel_device, tags):
    chain = random_chain(5, 7, tags, dtype=torch.float64)
    check_against_reference(chain, kernel_device, TOLERANCE[torch.float64])


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("batch", "length", "tags"), [(1, 70, 5), (7, 33, 20), (19, 12, 3)])
def test_masks_and_batch_sizes(kernel_device, batch, length, tags, mask):
    check_against_reference(random_chain(batch, length, tags, mask), kernel_device, TOLERANCE[torch.float32])


@pytest.mark.parametrize(("batch", "length", "tags"), [(67, 150, 9), (21, 40, 70), (2, 3, 600)])
def test_sizes_that_use_every_thread(device, batch, length, tags):
    check_against_reference(random_chain(batch, length, tags), device, TOLERANCE[torch.float32])


@pytest.mark.parametrize("tags", [5, 21, 70])
@pytest.mark.parametrize(
    ("dtype", "scale", "forbid"),
    [(torch.float32, 1, 0.6), (torch.float32, 64, 0), (torch.float32, 64, 0.5), (torch.float64, 4096, 0.3)],
)
def test_forbidden_and_far_apart_scores(kernel_device, tags, dtype, scale, forbid):
    chain = random_chain(3, 9, tags, scale=scale, forbid=forbid, dtype=dtype)
    # Scores this large are themselves only known to `scale` times the precision.
    check_against_reference(chain, kernel_device, TOLERANCE[dtype] * max(1, scale / 8))


@pytest.mark.parametrize("gap", [30, 50, 90, 200, 10_000])
def test_a_path_that_underflows_and_then_wins(kernel_device, gap):
    """Only the exact sum can see tag 1, which nothing else leads to, until its last emission."""
    emissions = torch.tensor([[[0, -gap], [0, 0], [0, 0], [0, gap + 1.0]]])
    chain = Chain(emissions, torch.eye(2).log(), None, None, None).to(kernel_device)
    share = 1 / (1 + math.e)
    result, grad_emissions, grad_transitions = likelihood_and_gradients(
        ops, chain, torch.zeros(1, 4, dtype=torch.int64), torch.ones(1)
    )
    assert_close(result, [math.log(share)], 1e-6)
    assert_close(grad_emissions, [[[1 - share, share - 1]] * 4], 1e-5)
    assert_close(grad_transitions, [[3 - 3 * share, 0], [0, 3 * share - 3]], 1e-5)


def test_a_large_offset_costs_no_accuracy(kernel_device):
    chain = random_chain(2, 20, 5)
    chain = chain._replace(emissions=chain.emissions + 30_000)
    check_against_reference(chain, kernel_device, TOLERANCE[torch.float32])


@pytest.mark.parametrize("value", [-1e4, -1e9, -1e30, torch.finfo(torch.float32).min])
def test_large_negative_scores_forbid(kernel_device, value):
    chain = random_chain(3, 8, 6, forbid=0.4)
    tags = torch.zeros(3, 8, dtype=torch.int64)
    finite = chain.map(lambda x: x.nan_to_num(neginf=value) if x.is_floating_point() else x).to(kernel_device)
    expected = likelihood_and_gradients(reference, chain.cast(torch.float64), tags)
    assert_close(likelihood_and_gradients(ops, finite, tags), expected, TOLERANCE[torch.float32])
    assert torch.equal(ops.crf_viterbi(*finite)[0].cpu(), reference.crf_viterbi(*chain)[0])


def test_long_sequences_stay_accurate(device):
    """The oracle is the float64 kernel, which the tests above hold to the reference."""
    chain = random_chain(1, 200_000, 4, "none", scale=3).to(device)
    exact, tags = chain.cast(torch.float64), random_tags(chain)
    assert_close(likelihood_and_gradients(ops, chain, tags), likelihood_and_gradients(ops, exact, tags), 5e-6)
    assert_close(ops.crf_marginals(*chain), ops.crf_marginals(*exact), 5e-6)
    (path, score), (_, best) = ops.crf_viterbi(*chain), ops.crf_viterbi(*exact)
    assert_close(score, best, 1e-6)
    assert best - reference.crf_path_score(exact.emissions, path, *exact[1:]) < 0.05


def test_a_confident_model_has_an_accurate_small_loss(kernel_device):
    chain = random_chain(2, 100, 5, "none", scale=0.3)
    tags = random_tags(chain)
    chain.emissions.scatter_(2, tags[..., None], 12.0)
    expected = likelihood(reference, chain.cast(torch.float64), tags)
    assert expected.min() > -0.01
    assert_close(likelihood(ops, chain.to(kernel_device), tags), expected, 1e-5)


@pytest.mark.parametrize("tags", [60, 150])
def test_viterbi_skips_only_tags_that_cannot_win(kernel_device, tags):
    """Small transitions leave few contenders at each step, and whole numbers put some on the bar."""
    chain = random_chain(3, 20, tags, scale=3).map(lambda x: x.round() if x.is_floating_point() else x)
    chain = chain._replace(transitions=chain.transitions.clamp(-1, 1))
    assert_close(ops.crf_viterbi(*chain.to(kernel_device)), reference.crf_viterbi(*chain), 0)


def test_many_best_paths(kernel_device):
    chain = random_chain(2, 40, 5, "holes", scale=2).map(lambda x: x.round() if x.is_floating_point() else x)
    assert_close(nbest(ops, chain.to(kernel_device), 60), nbest(reference, chain, 60), 0)


@pytest.fixture(params=[ops, reference], ids=["ops", "reference"])
def module(request):
    return request.param


def test_what_lies_under_the_mask_is_never_read(kernel_device, module):
    chain = random_chain(4, 9, 5, "holes", forbid=0.2)
    tags = random_tags(chain)
    junk = torch.tensor([math.nan, math.inf, -math.inf, 1e30, 0])
    dirty = chain._replace(emissions=chain.emissions.where(chain.mask[..., None], junk))
    dirty_tags = tags.where(chain.mask, torch.tensor([-100, 5, 2**40] * 3))
    clean = results(module, chain.to(kernel_device), tags)
    assert_close(results(module, dirty.to(kernel_device), dirty_tags), clean, 0)
    assert all(gradient.isfinite().all() for gradient in clean[-4:])


def test_a_row_with_no_path(kernel_device, module):
    chain = random_chain(2, 4, 3, "none")
    chain.emissions[1, 2] = -math.inf
    path, score, paths, scores, marginals, result, *gradients = results(
        module, chain.to(kernel_device), random_tags(chain)
    )
    assert (path[1] == -1).all() and (paths[1] == -1).all() and (path[0] >= 0).all()
    assert score[1] == result[1] == -math.inf and (scores[1] == -math.inf).all()
    assert not marginals[1].any() and all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("tags", [3, 70])
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("where", ["first", "middle", "last", "transitions", "start", "end"])
def test_nan_spreads_and_is_never_a_tag(kernel_device, tags, value, where):
    chain = random_chain(2, 3, tags, "none")
    if where in Chain._fields:
        getattr(chain, where).view(-1)[1] = value
    else:
        chain.emissions[1, ["first", "middle", "last"].index(where), 1] = value
    path, score, paths, scores, marginals, result, grad_emissions, *_ = results(
        ops, chain.to(kernel_device), torch.zeros(2, 3, dtype=torch.int64)
    )
    assert (path[1] == -1).all() and (paths[1] == -1).all()
    assert all(x[1].isnan().all() for x in (score, scores, marginals, result, grad_emissions))
    if where not in Chain._fields:
        assert all(x[0].isfinite().all() for x in (score, scores, marginals, result, grad_emissions))


@pytest.mark.parametrize(("batch", "length"), [(0, 4), (3, 0), (0, 0)])
def test_empty_dimensions(kernel_device, batch, length):
    chain = random_chain(batch, length, 3, "holes")
    tags = random_tags(chain)
    assert_close(results(ops, chain.to(kernel_device), tags), results(reference, chain, tags), 0)


def test_no_best_paths(kernel_device, module):
    paths, scores = nbest(module, random_chain(2, 3, 4).to(kernel_device), 0)
    assert paths.shape == (2, 0, 3) and scores.shape == (2, 0)


def test_start_and_end_are_optional(kernel_device):
    chain = random_chain(3, 5, 4)._replace(start=None, end=None)
    check_against_reference(chain, kernel_device, TOLERANCE[torch.float32])


LAYOUTS = {
    "time-major": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1) if x.dim() > 1 else x,
    "reversed dimensions": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "every other": lambda x: torch.stack([x, x], dim=-1)[..., 1],
    "sliced": lambda x: torch.cat([x, x], dim=-1)[..., x.shape[-1] :],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(kernel_device, layout):
    chain = random_chain(5, 6, 7, "holes").to(kernel_device)
    tags = random_tags(chain).to(kernel_device)
    assert_close(results(ops, chain.map(LAYOUTS[layout]), LAYOUTS[layout](tags)), results(ops, chain, tags), 0)


def test_expanded_inputs(kernel_device):
    chain = random_chain(1, 6, 4).to(kernel_device)
    chain = chain._replace(emissions=chain.emissions.expand(3, -1, -1), mask=chain.mask.expand(3, -1))
    tags = random_tags(chain)
    assert_close(results(ops, chain, tags), results(ops, chain.map(torch.Tensor.contiguous), tags), 0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32])
def test_a_mask_of_any_dtype(kernel_device, dtype):
    chain = random_chain(3, 5, 4, "holes").to(kernel_device)
    tags = random_tags(chain)
    other = chain._replace(mask=chain.mask.to(dtype) * 2)
    assert_close(results(ops, other, tags.to(torch.int16)), results(ops, chain, tags), 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_halves_give_float32_results(kernel_device, dtype):
    chain = random_chain(1, 512, 3, "none").cast(dtype).to(kernel_device)
    tags = random_tags(chain)
    ours, widened = results(ops, chain, tags), results(ops, chain.cast(torch.float32), tags)
    assert {x.dtype for x in ours[:6]} == {torch.int64, torch.float32}
    assert_close(ours, [*widened[:6], *(gradient.to(dtype) for gradient in widened[6:])], 0)


def test_a_row_does_not_depend_on_its_batch(kernel_device):
    chain = random_chain(14, 8, 19, "holes").to(kernel_device)
    tags = random_tags(chain)
    alone = chain._replace(emissions=chain.emissions[5:6], mask=chain.mask[5:6])
    assert_close(results(ops, alone, tags[5:6])[:6], [x[5:6] for x in results(ops, chain, tags)[:6]], 1e-6)


def test_the_same_bits_on_every_run_and_with_any_threads(device):
    chain = random_chain(37, 60, 21).to(device)
    tags, threads = random_tags(chain), torch.get_num_threads()
    first = results(ops, chain, tags)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert_close(results(ops, chain, tags), first, 0)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_reductions_in_either_layout(kernel_device, reduction, batch_first):
    chain = random_chain(5, 7, 4, "holes").to(kernel_device).leaves()
    tags = random_tags(chain)
    rows = likelihood(ops, chain, tags)
    expected = {
        "none": rows,
        "sum": rows.sum(),
        "mean": rows.mean(),
        "token_mean": rows.sum() / chain.mask.sum(),
    }
    given = chain if batch_first else chain._replace(emissions=chain.emissions.transpose(0, 1), mask=chain.mask.T)
    ours = likelihood(ops, given, tags if batch_first else tags.T, reduction=reduction, batch_first=batch_first)
    found = [[x, *torch.autograd.grad(x.square().sum(), chain[:4])] for x in (ours, expected[reduction])]
    assert_close(*found, 1e-6)


def test_ignore_index_masks_its_position(kernel_device):
    chain = random_chain(3, 7, 4).to(kernel_device)
    tags, ignored = random_tags(chain), torch.rand(3, 7) < 0.4
    masked = chain._replace(mask=chain.mask & ~ignored.to(kernel_device))
    ours = likelihood(ops, chain, tags.masked_fill(ignored, -100), ignore_index=-100)
    assert torch.equal(ours, likelihood(ops, masked, tags))


@pytest.mark.parametrize(
    "op",
    [
        lambda chain: likelihood(ops, chain, torch.tensor([[0, 2, 1, 1], [1, 1, 0, 2]])),
        lambda chain: ops.crf_marginals(*chain),
    ],
    ids=["likelihood", "marginals"],
)
def test_gradcheck(device, op):
    chain = random_chain(2, 4, 3, dtype=torch.float64)._replace(mask=torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0]]))
    chain = chain.to(device).leaves()
    assert torch.autograd.gradcheck(lambda *floats: op(Chain(*floats, chain.mask)), chain[:4], fast_mode=True)


def test_nan_in_one_row_does_not_hide_a_faint_tag_in_another(kernel_device):
    """The only path that survives the last step is e^-64 as likely as its rival until then."""
    transitions = torch.tensor([[0.0, -math.inf], [-math.inf, 0.0]], device=kernel_device)
    emissions = torch.tensor([[0.0, -64.0], [0.0, 0.0], [-math.inf, 0.0]], device=kernel_device).repeat(64, 1, 1)
    emissions[::2, -1] = math.nan
    marginals = ops.crf_marginals(emissions, transitions)[1::2].cpu()
    torch.testing.assert_close(marginals, torch.tensor([0.0, 1.0]).expand_as(marginals))
