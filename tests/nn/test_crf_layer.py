"""`nn.CRF` against pytorch-crf, and what it adds."""

import copy
import itertools
import json
import math
import re

import pytest
import torch

from pygraphnlp import reference
from pygraphnlp.nn import CRF, forbidden_transitions
from pygraphnlp.nn.tag_schemes import scheme_of

from ..support.crfs import Chain, assert_close, every_path, random_mask

REDUCTIONS = ["none", "sum", "mean", "token_mean"]
LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


@pytest.fixture
def peer_class():
    return pytest.importorskip("torchcrf").CRF


def batch_for(crf, batch=4, length=9, mask="ragged"):
    emissions = torch.randn(batch, length, crf.num_tags)
    tensors = emissions, torch.randint(crf.num_tags, (batch, length)), random_mask(batch, length, mask)
    tensors = [x if x is None or crf.batch_first else x.transpose(0, 1).contiguous() for x in tensors]
    return [x if x is None else x.to(crf.transitions.device) for x in tensors]


def test_it_is_built_like_the_peer(peer_class):
    peer = peer_class(5)
    torch.manual_seed(0)
    ours = CRF(5)
    assert (repr(ours), ours.num_tags, ours.batch_first) == (repr(peer), 5, False)
    assert list(ours.state_dict()) == list(peer.state_dict()) == list(CRF(5, forbidden=[(0, 1)]).state_dict())
    assert_close(list(ours.parameters()), list(peer.parameters()), 0)


@pytest.mark.filterwarnings("ignore:where received a uint8")
@pytest.mark.parametrize("mask", ["none", "ragged"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_it_gives_the_peers_results(device, peer_class, batch_first, mask):
    ours, peer = CRF(7, batch_first).to(device), peer_class(7, batch_first).to(device)
    torch.nn.init.normal_(peer.transitions)
    ours.load_state_dict(peer.state_dict())
    emissions, tags, mask = batch_for(ours, mask=mask)
    emissions.requires_grad_()
    assert ours.decode(emissions, mask) == peer.decode(emissions, mask)
    for reduction in REDUCTIONS:
        found = []
        for layer in (ours, peer):
            result = layer(emissions, tags, mask=mask, reduction=reduction)
            found.append([result, *torch.autograd.grad(result.sum(), [emissions, *layer.parameters()])])
        assert_close(*found, 1e-5)


def test_near_ties_fall_as_the_peers_do(device, peer_class):
    ours, peer = CRF(20).to(device), peer_class(20).to(device)
    ours.load_state_dict(peer.state_dict())
    emissions = 10 + torch.randn(500, 4, 20, device=device) / 100  # rounding decides many steps
    mask = torch.ones(500, 4, dtype=torch.bool, device=device)
    assert ours.decode(emissions, mask) == peer.decode(emissions, mask)


def test_small_cases_match_brute_force_to_one_part_in_a_million(device):
    for _ in range(50):
        crf = CRF(5, batch_first=True)
        emissions, tags, mask = batch_for(crf, 1, 3)
        _, scores = every_path(Chain(emissions, crf.transitions, crf.start_transitions, crf.end_transitions, mask), 0)
        expected = scores[tuple(tags[mask].tolist())] - math.log(sum(map(math.exp, scores.values())))
        result = crf.to(device)(emissions.to(device), tags.to(device), mask.to(device))
        assert result.item() == pytest.approx(expected, rel=1e-6)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.int64)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda layer: layer(0),
        lambda layer: layer(3)(torch.zeros(1, 2), zeros(1, 2)),
        lambda layer: layer(4)(torch.zeros(1, 2, 3), zeros(1, 2)),
        lambda layer: layer(3)(torch.zeros(1, 2, 3), zeros(2, 2)),
        lambda layer: layer(3)(torch.zeros(1, 2, 3), zeros(2)),
        lambda layer: layer(3)(torch.zeros(1, 2, 3), zeros(1, 2), zeros(1, 2, 1)),
        lambda layer: layer(3)(torch.zeros(1, 2, 3), zeros(1, 2), reduction="max"),
        lambda layer: layer(3).decode(torch.zeros(1, 2)),
        lambda layer: layer(3).decode(torch.zeros(1, 2, 3), zeros(2, 2)),
        lambda layer: layer(3).decode(torch.zeros(1, 2, 3), torch.tensor([[True, False]])),
    ],
)
def test_it_raises_the_peers_errors(peer_class, misuse):
    with pytest.raises(ValueError) as expected:
        misuse(peer_class)
    with pytest.raises(ValueError, match="^" + re.escape(str(expected.value))):
        misuse(CRF)


def test_an_empty_mask_row_is_reported_before_a_bad_tag(kernel_device):
    crf = CRF(3, batch_first=True).to(kernel_device)
    emissions, tags, _ = batch_for(crf, 2, 3)
    mask = torch.tensor([[1, 1, 1], [0, 0, 0]], device=kernel_device)
    for call in (crf.decode, crf.viterbi, crf.marginals, lambda e, m: crf(e, tags + 50, m)):
        with pytest.raises(ValueError, match=r"mask of the first timestep must all be on.*sequence 1"):
            call(emissions, mask)


@pytest.mark.parametrize("tag", [3, -1, 2**32])
def test_a_bad_tag_is_named(kernel_device, tag):
    crf = CRF(3, batch_first=True).to(kernel_device)
    emissions, tags, _ = batch_for(crf)
    tags[2, 5] = tag
    with pytest.raises(ValueError, match=rf"tags must be in \[0, 3\).* got {tag} in sequence 2 at position 5"):
        crf(emissions, tags)


@pytest.mark.parametrize("pattern", [[0, 1, 1, 1], [1, 0, 1, 0, 1], [1, 1, 0]])
def test_masked_and_ignored_steps_are_removed(device, pattern):
    crf = CRF(4).to(device)
    emissions, tags, _ = batch_for(crf, 1, len(pattern))
    mask = torch.tensor(pattern, device=device)[:, None]  # int64, as a tokenizer gives it
    kept = mask[:, 0].bool()
    assert crf.decode(emissions, mask) == crf.decode(emissions[kept])
    for reduction in REDUCTIONS:
        expected = crf(emissions[kept], tags[kept], reduction=reduction)
        for junk, given_mask in [(4, mask), (-100, mask), (-100, None), (-100, torch.ones_like(mask))]:
            assert torch.equal(crf(emissions, tags.masked_fill(mask == 0, junk), given_mask, reduction), expected)


def test_a_row_of_ignored_labels_adds_nothing(device):
    crf = CRF(4, batch_first=True, ignore_index=2**20).to(device)
    emissions, tags, mask = batch_for(crf, 2)
    tags[1] = 2**20
    assert_close(crf(emissions, tags, mask, "token_mean"), crf(emissions[:1], tags[:1], mask[:1], "token_mean"), 0)
    assert crf(emissions[1:], tags[1:], reduction="token_mean") == 0


@pytest.mark.parametrize("batch_first", [False, True])
def test_tensor_results_follow_the_layout(device, batch_first):
    crf = CRF(4, batch_first).to(device)
    emissions, _, mask = batch_for(crf, 3, 6, "holes")

    def rows_first(tensor, time=1):
        return tensor if batch_first else tensor.transpose(0, time)

    parameters = crf.transitions, crf.start_transitions, crf.end_transitions
    chain = Chain(rows_first(emissions), *parameters, rows_first(mask))
    (tags, scores), (paths, ranked) = crf.viterbi(emissions, mask), crf.nbest(emissions, 5, mask)
    assert_close([rows_first(tags), scores], reference.crf_viterbi(*chain), 1e-6)
    assert_close([rows_first(paths, 2), ranked], reference.crf_nbest(*chain[:2], 5, *chain[2:]), 1e-6)
    assert_close(rows_first(crf.marginals(emissions, mask)), reference.crf_marginals(*chain), 1e-6)
    rescored = crf.score(emissions, tags, mask)
    assert_close(rescored, scores, 1e-6)
    assert rescored.requires_grad and not scores.requires_grad
    assert torch.equal(crf.decode_padded(emissions, mask), tags)
    assert crf.decode(emissions, mask) == [row[row >= 0].tolist() for row in rows_first(tags)]


def test_decode_keeps_the_length_of_a_row_with_no_path(device):
    crf = CRF(1, batch_first=True).to(device)
    emissions = torch.tensor([[0, 0, 0], [0, math.nan, 0], [-math.inf, 0, 0]], device=device)[..., None]
    mask = torch.tensor([[1, 0, 0], [1, 1, 0], [1, 1, 1]], device=device)
    assert crf.decode(emissions, mask) == [[0], [-1, -1], [-1, -1, -1]]


@pytest.mark.parametrize("layer_type", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("input_type", [torch.float32, torch.float64, torch.float16])
def test_dtypes_mix(device, layer_type, input_type):
    crf = CRF(4).to(device, layer_type)
    emissions, tags, mask = batch_for(crf)
    emissions = emissions.to(input_type)
    result, lists = crf(emissions, tags, mask), crf.decode(emissions, mask)
    assert result.dtype == (torch.float64 if torch.float64 in (layer_type, input_type) else torch.float32)
    assert_close(result, crf.double()(emissions.double(), tags, mask), 1e-6)
    assert lists == crf.decode(emissions.double(), mask)


@pytest.mark.parametrize(
    ("scheme", "prefixes", "span"),
    [
        ("BIO", "BI", r"B(.)(I\2)*"),
        ("BIOES", "BIES", r"S.|B(.)(I\2)*E\2"),
        ("BILOU", "BILU", r"U.|B(.)(I\2)*L\2"),
        ("BMES", "BMES", r"S.|B(.)(M\2)*E\2"),
    ],
)
def test_a_scheme_allows_exactly_its_well_formed_sequences(scheme, prefixes, span):
    labels = ["O", *(f"{prefix}-{kind}" for kind in "xy" for prefix in prefixes)]
    forbidden = set(forbidden_transitions(labels, scheme))
    for length in (1, 2, 3):
        for path in itertools.product(range(len(labels)), repeat=length):
            well_formed = re.fullmatch(f"(O|{span})+", "".join(labels[tag].replace("-", "") for tag in path))
            assert forbidden.isdisjoint(itertools.pairwise([None, *path, None])) == bool(well_formed)


def test_bad_constraints_are_named():
    with pytest.raises(ValueError, match="scheme must be one of BIO"):
        forbidden_transitions(LABELS, "IOB1")
    with pytest.raises(ValueError, match=r"labels must .* got 'S-PER'"):
        forbidden_transitions(["O", "S-PER"])
    with pytest.raises(ValueError, match=r"forbidden must .* got \(0, 3\)"):
        CRF(3, forbidden=[(0, 3)])


def test_forbidden_transitions_are_never_taken_and_train_cleanly(device):
    forbidden = json.loads(json.dumps(forbidden_transitions(LABELS)))  # as a model's config holds them
    crf = CRF(5, batch_first=True, forbidden=[*forbidden, (1, None)]).to(device)
    emissions, _, mask = batch_for(crf, 8, 12)
    emissions[..., 2::2] += 3
    for path in crf.decode(emissions, mask):
        assert set(crf.forbidden).isdisjoint(itertools.pairwise([None, *path, None]))

    optimizer = torch.optim.AdamW(crf.parameters())
    tags = torch.full(mask.shape, 2, device=device).masked_fill(mask, 0)  # O, then I under the padding
    (-crf(emissions, tags, mask)).backward()
    optimizer.step()
    assert all(parameter.isfinite().all() for parameter in crf.parameters())
    assert crf(emissions, torch.full_like(tags, 2), mask) == -math.inf


@pytest.mark.parametrize("assign", [False, True])
def test_constraints_survive_the_meta_device(assign):
    source = CRF(5, forbidden=forbidden_transitions(LABELS))
    with torch.device("meta"):
        crf = CRF(5, forbidden=forbidden_transitions(LABELS))
    if not assign:
        crf.to_empty(device="cpu")
    crf.load_state_dict(source.state_dict(), assign=assign)
    emissions = batch_for(crf)[0]
    assert torch.equal(crf.marginals(emissions), source.marginals(emissions))


def averaged(crf, **options):
    average = torch.optim.swa_utils.AveragedModel(crf, use_buffers=True, **options)
    for _ in range(3):
        average.update_parameters(crf)
    return average.module


def emptied(crf, device="cpu"):
    other = copy.deepcopy(crf).to(device).to_empty(device="cpu")
    for buffer in other.buffers():
        buffer.zero_()
    other.load_state_dict(crf.state_dict())
    return other


@pytest.mark.parametrize(
    "rebuild",
    [
        averaged,
        lambda crf: averaged(crf, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.9)),
        emptied,
        lambda crf: emptied(crf, "meta"),
        lambda crf: copy.deepcopy(crf).double().float(),
    ],
)
def test_constraints_survive_averaging_and_emptying(rebuild):
    crf = CRF(5, forbidden=forbidden_transitions(LABELS))
    emissions, other = batch_for(crf)[0], rebuild(crf)
    assert other.decode(emissions) == crf.decode(emissions) == crf.decode_padded(emissions).T.tolist()
    torch.testing.assert_close(other.marginals(emissions), crf.marginals(emissions))


def test_constraints_can_be_kept_to_decoding(device):
    free, strict = CRF(5).to(device), CRF(5, forbidden=forbidden_transitions(LABELS)).to(device)
    crf = CRF(5, forbidden=forbidden_transitions(LABELS), constrain_training=False).to(device)
    for layer in (free, strict):
        layer.load_state_dict(crf.state_dict())
    emissions, opens_inside = torch.randn(6, 4, 5, device=device) * 3, torch.full((6, 4), 2, device=device)
    assert crf(emissions, opens_inside) == free(emissions, opens_inside) > strict(emissions, opens_inside)
    assert crf.decode(emissions) == strict.decode(emissions) != free.decode(emissions)


@pytest.mark.parametrize("mask_type", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32, torch.int8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_decoding_to_lists_takes_what_the_ops_take(dtype, mask_type):
    crf, mask = CRF(5, True, forbidden=forbidden_transitions(LABELS)), random_mask(3, 6, "ragged")
    for emissions in (torch.randn(3, 6, 5).to(dtype), torch.randn(5, 6, 3).to(dtype).permute(2, 1, 0)):
        expected = [row[row >= 0].tolist() for row in crf.decode_padded(emissions, mask)]
        assert crf.decode(emissions, mask.to(mask_type)) == expected
    for wrong in (mask[:0], mask[0], mask[0, 0], mask.T, mask[..., None]):
        with pytest.raises(ValueError, match="emissions and mask must match"):
            crf.decode(emissions.contiguous(), wrong.to(mask_type))


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [
        ("O B-A I-A B-B", "BIO"),
        ("O B-A I-A E-A S-A S-B", "BIOES"),
        ("O B-A I-A L-A U-A", "BILOU"),
        ("B M E S", "BMES"),
        ("O B-A I-A I-B", None),
        ("O I-A", None),
        ("NOUN VERB", None),
    ],
)
def test_the_scheme_is_told_from_the_labels(labels, scheme):
    assert scheme_of(labels.split()) == scheme


def test_training_follows_the_peers_loss_curve(device, peer_class):
    words = torch.randint(30, (16, 12), device=device)
    tags, mask = (words + words.roll(1, 1) // 15) % 5, random_mask(16, 12, "ragged").to(device)

    def curve(layer):
        torch.manual_seed(1)
        embedding, crf = torch.nn.Embedding(30, 5).to(device), layer(5, batch_first=True).to(device)
        optimizer = torch.optim.Adam([*embedding.parameters(), *crf.parameters()], lr=0.1)
        for _ in range(40):
            loss = -crf(embedding(words), tags, mask, reduction="token_mean")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    ours, theirs = list(curve(CRF)), list(curve(peer_class))
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours[-1] < ours[0] / 3
