from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygraphnlp import ops, reference
from pygraphnlp.ops import _backends

from ..conftest import EMULATED, needs_cuda
from ..support import emulation
from ..support.peers import needs_torchscript

EXTREME_IDS = [0, 1, -1, -100, 2**32, 2**32 + 1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
OPS = ["rouge_n", "rouge_l", "pairwise_rouge_n", "shared_token_count"]


def random_ids(*shape, vocabulary=6, holes=True):
    """Ragged rows padded with 0. The first is full."""
    ids = torch.randint(0 if holes else 1, vocabulary + 1, shape)
    lengths = torch.randint(0, shape[-1] + 1, (*shape[:-1], 1))
    lengths.view(-1)[:1] = shape[-1]
    return ids * (torch.arange(shape[-1]) < lengths)


def inputs_for(name, device, rows=3, length=12):
    middle = (rows,) if name in OPS[2:] else ()
    return random_ids(2, *middle, length).to(device), random_ids(2, *middle, length + 3).to(device)


def count_ngrams(row, pad_id, n):
    tokens = [token for token in row if token != pad_id]
    return Counter(tuple(tokens[start : start + n]) for start in range(len(tokens) - n + 1))


def as_scores(hits, targets, predictions):
    return [hits / predictions, hits / targets, 2 * hits / (targets + predictions)] if hits else [0.0] * 3


def counted_pairwise(targets, predictions, pad_id, n):
    """With Python's Counter, as an oracle that shares nothing with the reference."""
    scores = []
    for rows, columns in zip(targets.tolist(), predictions.tolist(), strict=True):
        rows, columns = ([count_ngrams(row, pad_id, n) for row in side] for side in (rows, columns))
        scores.append([[as_scores((a & b).total(), a.total(), b.total()) for b in columns] for a in rows])
    return torch.tensor(scores)


def counted(targets, predictions, pad_id, n):
    return counted_pairwise(targets[:, None], predictions[:, None], pad_id, n)[:, 0, 0]


def counted_shared(a, b, pad_id):
    items = zip(a.tolist(), b.tolist(), strict=True)
    return torch.tensor([[[len(set(x) & set(y) - {pad_id}) for y in ys] for x in xs] for xs, ys in items])


def assert_gives(expected, op, device, a, b, *arguments):
    result = op(a.to(device), b.to(device), *arguments)
    assert result.device.type == device
    torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0)


@st.composite
def id_sets(draw):
    pool = draw(st.lists(st.sampled_from(EXTREME_IDS), min_size=1, max_size=4))
    torch.manual_seed(draw(st.integers(0, 1000)))
    a, b = (torch.tensor(pool)[torch.randint(len(pool), (2, 2, draw(st.integers(0, 70))))] for _ in "ab")
    return a, b, draw(st.sampled_from([None, *pool]))


def test_known_values(kernel_device):
    targets, predictions = torch.tensor([[1, 2, 0, 1, 2, 3]]), torch.tensor([[0, 3, 1, 2, 0]])
    assert_gives(torch.tensor([[1 / 2, 1 / 4, 1 / 3]]), ops.rouge_n, kernel_device, targets, predictions, 0)
    assert_gives(torch.tensor([[2 / 3, 2 / 5, 1 / 2]]), ops.rouge_l, kernel_device, targets, predictions, 0)
    assert_gives(torch.tensor([[[3]]]), ops.shared_token_count, kernel_device, targets[None], predictions[None], 0)


@given(id_sets(), st.integers(1, 5))
def test_reference_agrees_with_counting(ids, n):
    assert_gives(counted_pairwise(*ids, n), reference.pairwise_rouge_n, "cpu", *ids, n)
    assert_gives(counted_shared(*ids), reference.shared_token_count, "cpu", *ids)


def test_reference_lcs_agrees_with_rouge_score():
    peer = pytest.importorskip("rouge_score.rouge_scorer").RougeScorer(["rougeL"])
    ids = random_ids(20, 17), random_ids(20, 23)
    texts = ([" ".join(str(token) for token in row if token) for row in side.tolist()] for side in ids)
    expected = torch.tensor([peer.score(*pair)["rougeL"] for pair in zip(*texts, strict=True)])
    assert_gives(expected, reference.rouge_l, "cpu", *ids, 0)


@given(id_sets(), st.integers(1, 5))
def test_any_int64_ids(kernel_device, ids, n):
    a, b, pad_id = ids
    assert_gives(counted_pairwise(*ids, n), ops.pairwise_rouge_n, kernel_device, *ids, n)
    assert_gives(counted_shared(*ids), ops.shared_token_count, kernel_device, *ids)
    rows = a[0], b[0], pad_id
    assert_gives(counted(*rows, n), ops.rouge_n, kernel_device, *rows, n)
    assert_gives(reference.rouge_l(*rows), ops.rouge_l, kernel_device, *rows)


# The widths lie on both sides of each kernel's choices: by comparison or by hashing on the CPU, and a warp, a
# block or the whole grid for a pair on the GPU.
@pytest.mark.parametrize(
    "widths",
    [(1, 1), (33, 31), (64, 64), (64, 256), (65, 65), (128, 127), (257, 64), (700, 1100), (9000, 7001)],
)
@pytest.mark.parametrize(("n", "vocabulary"), [(1, 40), (2, 12), (3, 4), (9, 2)])
def test_rouge_n(kernel_device, widths, n, vocabulary):
    ids = [random_ids(3, width, vocabulary=vocabulary, holes=n != 2) for width in widths]
    assert_gives(counted(*ids, 0, n), ops.rouge_n, kernel_device, *ids, 0, n)


@pytest.mark.parametrize(
    "widths",
    [(1, 1), (33, 31), (64, 64), (64, 256), (65, 65), (128, 127), (129, 190), (700, 530), (40, 7000)],
)
@pytest.mark.parametrize("vocabulary", [2, 30])
def test_rouge_l(kernel_device, widths, vocabulary):
    ids = [random_ids(3, width, vocabulary=vocabulary, holes=vocabulary > 2) for width in widths]
    expected = reference.rouge_l(*ids, 0)
    assert_gives(expected, ops.rouge_l, kernel_device, *ids, 0)
    assert_gives(expected[:, [1, 0, 2]], ops.rouge_l, kernel_device, *ids[::-1], 0)


def test_scores_are_correctly_rounded(device):
    """Prefixes of every length against suffixes of every length, for many different quotients."""
    positions = torch.arange(1, 301)
    prefixes, suffixes = (
        positions * (positions <= positions[:, None]),
        positions * (positions >= positions[:, None]),
    )
    target_count, prediction_count = positions[:, None].double(), 301 - positions.double()
    hits = (target_count + prediction_count - 300).clamp(min=0)
    scores = hits / prediction_count, hits / target_count, 2 * hits / (target_count + prediction_count)
    expected = torch.stack(scores, -1).float()[None]
    assert_gives(expected, ops.pairwise_rouge_n, device, prefixes[None], suffixes[None], 0, 1)


def test_several_pairs_for_each_warp(kernel_device):
    ids = random_ids(2001, 7), random_ids(2001, 9)
    assert_gives(counted(*ids, 0, 2), ops.rouge_n, kernel_device, *ids, 0)


def test_rouge_l_of_nearly_equal_texts(kernel_device):
    targets = torch.arange(1, 401).repeat(3, 1)
    predictions = targets.clone()
    predictions[1, 200] = predictions[2, 70] = predictions[2, 330] = -1
    expected = torch.tensor([[400 / 400], [399 / 400], [398 / 400]]).expand(3, 3)
    assert_gives(expected, ops.rouge_l, kernel_device, targets, predictions, None)


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1, 5, 5), (3, 2, 3, 20, 31), (2, 35, 67, 21, 40), (1, 9, 33, 600, 290), (1, 401, 170, 5, 5)],
)
@pytest.mark.parametrize("n", [1, 2, 4])
def test_all_pairs(kernel_device, shape, n):
    batch, rows, columns, row_width, column_width = shape
    a, b = random_ids(batch, rows, row_width), random_ids(batch, columns, column_width)
    assert_gives(counted_pairwise(a, b, 0, n), ops.pairwise_rouge_n, kernel_device, a, b, 0, n)
    a, b = (random_ids(*ids.shape, vocabulary=50 * n) for ids in (a, b))
    assert_gives(counted_shared(a, b, 0), ops.shared_token_count, kernel_device, a, b, 0)


@pytest.mark.parametrize("n", [64, 65, 100, 101, 2**63 - 1])
def test_n_up_to_and_past_the_length(kernel_device, n):
    ids = torch.arange(100).repeat(1, 8, 1)
    ids[0, 1::2, 64] = -1
    expected = counted_pairwise(ids, ids, None, n)
    assert_gives(expected, ops.pairwise_rouge_n, kernel_device, ids, ids, None, n)
    assert_gives(expected, reference.pairwise_rouge_n, "cpu", ids, ids, None, n)
    short = ids[0, :, :64]
    assert_gives(counted(short, ids[0], None, n), ops.rouge_n, kernel_device, short, ids[0], None, n)


def test_colliding_hashes_change_no_count(kernel_device):
    """The Thue-Morse sequence and its complement share their polynomial hashes modulo 2**64."""
    sequence = torch.tensor([[position.bit_count() % 2 for position in range(2048)]])
    assert_gives(torch.zeros(1, 3), ops.rouge_n, kernel_device, sequence, 1 - sequence, None, 2048)
    separator = torch.tensor([[2]])
    both = (
        torch.cat([sequence, separator, 1 - sequence], 1),
        torch.cat([1 - sequence, -separator, sequence], 1),
    )
    assert_gives(torch.full((1, 3), 2 / 2050), ops.rouge_n, kernel_device, *both, None, 2048)


@pytest.mark.parametrize("spread", [1, 2**32])
def test_long_documents(device, spread):
    """Quadratic work or a weak hash would not finish."""
    length = 400_000
    targets = torch.arange(length)[None] * spread
    hits = length - 2
    expected = torch.tensor([as_scores(hits, length - 1, length - 1)])
    assert_gives(expected, ops.rouge_n, device, targets, targets.roll(length // 3), None)
    same = torch.full((1, length), spread)
    assert_gives(torch.ones(1, 3), ops.rouge_n, device, same, same, 0, 3)


def test_more_pairs_than_a_grid_dimension_holds(device):
    a, b = random_ids(70_000, 5, vocabulary=3), random_ids(70_000, 4, vocabulary=3)
    assert_gives(reference.rouge_n(a, b, 0), ops.rouge_n, device, a, b, 0)
    assert_gives(reference.rouge_l(a, b, 0), ops.rouge_l, device, a, b, 0)
    for sets in (a[None], b[None, :3]), (a[None, :3], b[None]), (a[:, None], b[:, None]):
        assert_gives(reference.pairwise_rouge_n(*sets, 0), ops.pairwise_rouge_n, device, *sets, 0)


@pytest.mark.parametrize("name", OPS)
def test_empty_dimensions(kernel_device, name):
    a, b = inputs_for(name, "cpu")
    cases = [
        (a[:0], b[:0]),
        (a[..., :0], b),
        (a, b[..., :0]),
        (a[..., :0], b[..., :0]),
        (a[:, :0], b),
        (a, b[:, :0]),
    ]
    for ids in cases:
        assert_gives(getattr(reference, name)(*ids, 0), getattr(ops, name), kernel_device, *ids, 0)


@pytest.mark.parametrize("name", OPS)
def test_strides_and_integer_types(kernel_device, name):
    a, b = inputs_for(name, kernel_device)
    a, b = a[..., ::2], b[:1].expand_as(b)
    expected = getattr(reference, name)(a, b, 0)
    for ids in (a, b), (a.int(), b.mT.contiguous().mT), (a.byte(), b.short()):
        assert torch.equal(getattr(ops, name)(*ids, 0), expected)


@pytest.mark.parametrize("name", OPS)
def test_a_kernel_runs(device, name):
    ids = inputs_for(name, device)
    assert _backends.for_tensor("rouge", ids[0]).name.startswith({"cpu": "C++", "cuda": "CUDA"}[device])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        getattr(ops, name)(*ids, 0)
    assert any(event.name.startswith("pygraphnlp_kernels::rouge") for event in profile.events())


@pytest.mark.parametrize("kernel_device", [EMULATED], indirect=True)
@pytest.mark.parametrize(
    ("name", "shapes", "launches", "block_width"),
    [
        pytest.param("rouge_n", [(3, 33), (3, 31)], 1, 32, id="a warp for each pair"),
        pytest.param("rouge_n", [(3, 700), (3, 1100)], 1, 288, id="a block for each pair"),
        pytest.param("rouge_n", [(3, 9000), (3, 7001)], 5, 32, id="an index, in parts"),
        pytest.param("pairwise_rouge_n", [(3, 2, 20), (3, 3, 31)], 1, 32, id="small sets"),
        pytest.param("pairwise_rouge_n", [(2, 35, 21), (2, 67, 40)], 3, 32, id="an index"),
        pytest.param("rouge_l", [(3, 65), (3, 65)], 1, 32, id="a warp for each subsequence"),
        pytest.param("rouge_l", [(3, 700), (3, 530)], 2 + 9, 32, id="five tiles a side"),
    ],
)
def test_the_shapes_above_reach_each_gpu_path(kernel_device, name, shapes, launches, block_width):
    emulation.launches()
    getattr(ops, name)(*(random_ids(*shape) for shape in shapes), 0)
    assert emulation.launches() == (launches, block_width)


@pytest.mark.parametrize("name", OPS)
def test_a_device_without_kernels_gets_the_reference(name, monkeypatch):
    ids = inputs_for(name, "cpu")
    expected = getattr(ops, name)(*ids, 0)
    monkeypatch.setattr(_backends, "loaded", {("rouge", "cpu"): _backends.REFERENCE})
    assert torch.equal(getattr(ops, name)(*ids, 0), expected)


@pytest.mark.parametrize("namespace", [ops, torch.ops.pygraphnlp], ids=["ops", "torch.ops"])
@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("rouge_n", lambda x: (x.float(), x, 0), TypeError, "targets must hold integers"),
        ("rouge_n", lambda x: (x, x[0], 0), ValueError, r"predictions must have shape \[B, L\], got \[3\]"),
        ("rouge_n", lambda x: (x, x[:1], 0), ValueError, "predictions must have a batch of 2"),
        ("rouge_n", lambda x: (x, x, 0, 0), ValueError, "n must be from 1"),
        ("rouge_l", lambda x: (x, x.to("meta"), 0), ValueError, "predictions is on meta"),
        ("rouge_l", lambda x: (*[x[:, :1].expand(2, 2**21)] * 2, 0), ValueError, "too long"),
        ("pairwise_rouge_n", lambda x: (x, x[None], 0), ValueError, r"targets must have shape \[B, N, L\]"),
        ("rouge_n", lambda x: (x[:, :1].expand(2, 2**40), x, 0), ValueError, "targets may have"),
        ("shared_token_count", lambda x: (x[None], x[:, None], 0), ValueError, "b must have a batch of 1"),
    ],
)
def test_errors_name_the_argument(namespace, name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(namespace, name)(*arguments(torch.ones(2, 3, dtype=torch.int64)))


@pytest.mark.parametrize(("pad_id", "error"), [(0.5, TypeError), (2**63, ValueError)])
def test_pad_id_is_an_int64(pad_id, error):
    with pytest.raises(error, match="pad_id must be"):
        ops.rouge_l(*inputs_for("rouge_l", "cpu"), pad_id)


def all_ops(a: torch.Tensor, b: torch.Tensor, pad_id: int):
    return (
        ops.rouge_n(a[0], b[0], pad_id),
        ops.rouge_l(a[0], b[0], None),
        ops.pairwise_rouge_n(a, b, pad_id, 1),
        ops.shared_token_count(a, b, pad_id),
    )


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])])
class TestRegistration:
    @pytest.mark.parametrize("name", OPS)
    def test_opcheck(self, place, name):
        torch.library.opcheck(getattr(torch.ops.pygraphnlp, name), (*inputs_for(name, place), 0))

    def test_one_compiled_graph_serves_every_size(self, place):
        compiled = torch.compile(all_ops, fullgraph=True, dynamic=True, backend="aot_eager")
        for rows, length, stance in (3, 12, "default"), (5, 70, "fail_on_recompile"):
            ids = inputs_for("pairwise_rouge_n", place, rows, length)
            with torch.compiler.set_stance(stance):
                torch.testing.assert_close(compiled(*ids, 0), all_ops(*ids, 0), rtol=0, atol=0)

    @needs_torchscript
    def test_torchscript(self, place):
        ids = inputs_for("pairwise_rouge_n", place)
        torch.testing.assert_close(torch.jit.script(all_ops)(*ids, 0), all_ops(*ids, 0), rtol=0, atol=0)


@pytest.mark.cuda
@needs_cuda
def test_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB")
    ids = random_ids(2, 1, 28_000, 8).cuda()
    scores = ops.pairwise_rouge_n(*ids, 0)
    assert torch.equal(scores[:, -3:], reference.pairwise_rouge_n(ids[0, :, -3:], ids[1], 0))
    del scores
    ids = random_ids(4, 64).cuda().repeat(2**23 + 1, 1)
    for name in "rouge_n", "rouge_l":
        assert torch.equal(
            getattr(ops, name)(ids[1:], ids[:-1], 0)[-3:], getattr(reference, name)(ids[1:4], ids[:3], 0)
        )


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize(("rows", "length"), [(3, 12), (3, 700), (400, 20), (2, 9000)])
class TestOnTheGpu:
    def test_graph_capture(self, rows, length):
        """Capture fails on any sync or copy to the host."""
        ids = inputs_for("pairwise_rouge_n", "cuda", rows, length)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = all_ops(*ids, 0)
        for _ in range(2):
            fresh = inputs_for("pairwise_rouge_n", "cpu", rows, length)
            for side, values in zip(ids, fresh, strict=True):
                side.copy_(values)
            graph.replay()
            torch.testing.assert_close(results, all_ops(*fresh, 0), rtol=0, atol=0, check_device=False)

    def test_runs_on_the_current_stream(self, rows, length):
        ids = inputs_for("pairwise_rouge_n", "cuda", rows, length)
        expected = all_ops(*ids, 0)
        late = [torch.zeros_like(side) for side in ids]
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)  # a kernel on any other stream would read the zeros
            torch._foreach_copy_(late, ids)
            results = all_ops(*late, 0)
        torch.cuda.synchronize()
        torch.testing.assert_close(results, expected, rtol=0, atol=0)
