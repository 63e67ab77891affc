import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygraphnlp import ops, reference

from ..support.graphs import (
    assert_matches_reference,
    assert_same_results,
    each_dtype,
    moved,
    random_adjacency,
    random_edges,
    random_mask,
)

each_op = pytest.mark.parametrize("name", ["gat_aggregate", "gat_aggregate_edges"])
DROPOUT = {"dropout": 0.4, "seed": torch.tensor([2**32 - 5])}


def arguments_for(name, shape, density=0.3):
    batch, nodes, heads, channels = shape
    att_src, att_dst = torch.randn(2, heads, channels) / channels**0.5
    arguments = {"h": torch.randn(shape), "att_src": att_src, "att_dst": att_dst}
    if name == "gat_aggregate":
        return arguments | {"adj": random_adjacency(batch, nodes, nodes, density=density)}
    return arguments | {"edge_index": random_edges(nodes, int(nodes * nodes * density))}


@each_op
@each_dtype
def test_matches_reference(kernel_device, name, dtype):
    options = {"mask": random_mask(2, 11), "bias": torch.randn(3 * 7), "self_loops": True}
    assert_matches_reference(name, kernel_device, dtype, **arguments_for(name, (2, 11, 3, 7)), **options)


@each_op
@pytest.mark.parametrize("density", [0, 0.05, 1])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (3, 70, 4, 64), (1, 150, 1, 17), (1, 35, 2, 300), (20, 9, 8, 8), (2, 20, 19, 3)]
)
def test_sizes_that_span_tiles(device, name, density, shape):
    arguments = arguments_for(name, shape, density)
    assert_matches_reference(name, device, **arguments, self_loops=True)
    assert_matches_reference(name, device, **arguments, mask=random_mask(*shape[:2]), **DROPOUT)


@each_op
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 18), st.integers(1, 3), st.integers(1, 19)),
    chosen=st.sets(st.sampled_from(["mask", "bias", "self_loops", "negative_slope", "dropout", "variant"])),
)
def test_any_mix_of_options(kernel_device, name, shape, chosen):
    torch.manual_seed(sum(shape))
    batch, nodes, heads, channels = shape
    options = {
        "mask": random_mask(batch, nodes),
        "bias": torch.randn(heads * channels),
        "self_loops": True,
        "negative_slope": -0.5,
        "dropout": 0.4,
    }
    arguments = arguments_for(name, shape) | {key: value for key, value in options.items() if key in chosen}
    if "variant" in chosen and "adj" in arguments:
        arguments["adj"] = arguments["adj"][0] != 0
    elif "variant" in chosen:
        slots = arguments["edge_index"].shape[1] + nodes * ("self_loops" in chosen)
        arguments |= {
            "edge_scores": torch.randn(slots, heads),
            "target_scores": torch.randn(batch, nodes, heads),
        }
    assert_matches_reference(name, kernel_device, torch.float64, **arguments, seed=DROPOUT["seed"])


@pytest.mark.parametrize("targets", [4, 13])
def test_bipartite_graph(kernel_device, targets):
    arguments = {
        "h": torch.randn(9, 2, 5),
        "edge_index": random_edges(9, 30, targets),
        "att_src": torch.randn(2, 5),
        "att_dst": None,
        "target_scores": torch.randn(targets, 2),
        "edge_scores": torch.randn(30 + min(9, targets), 2),
    }
    assert_matches_reference("gat_aggregate_edges", kernel_device, **arguments, self_loops=True, **DROPOUT)


def test_a_node_with_thousands_of_edges(device):
    arguments = arguments_for("gat_aggregate_edges", (1, 3000, 2, 10), density=0)
    edges = torch.cat([random_edges(3000, 9000, 2), random_edges(3000, 9000, 2).flip(0)], dim=1)
    assert_matches_reference("gat_aggregate_edges", device, **arguments | {"edge_index": edges})


def test_a_directed_graph_means_the_same_in_both_forms(kernel_device):
    dense = moved(arguments_for("gat_aggregate", (1, 9, 2, 3)), kernel_device)
    listed = dict(dense)
    listed["edge_index"] = listed.pop("adj")[0].nonzero().T.flip(0)
    for module in (ops, reference):
        torch.testing.assert_close(module.gat_aggregate_edges(**listed), module.gat_aggregate(**dense))


@each_op
def test_scores_far_apart(kernel_device, name):
    """Whole numbers keep the scores exact, so that only the softmax is on trial."""
    arguments = arguments_for(name, (1, 12, 2, 4))
    arguments |= {"h": (arguments["h"] * 2).round(), "att_src": (arguments["att_src"] * 300).round()}
    arguments |= {"att_dst": (arguments["att_dst"] * 3000).round(), "negative_slope": 0.25}
    actual = getattr(ops, name)(**moved(arguments, kernel_device))
    torch.testing.assert_close(actual.cpu(), getattr(reference, name)(**moved(arguments, "cpu", torch.float64)).float())


@each_op
def test_a_node_with_no_neighbour_gives_zero(kernel_device, name):
    results = assert_matches_reference(name, kernel_device, **arguments_for(name, (1, 5, 2, 3), density=0))
    assert not any(value.any() for value in results.values())


@each_op
def test_what_lies_under_a_mask_is_ignored(kernel_device, name):
    mask = random_mask(12)
    clean = arguments_for(name, (2, 12, 2, 5)) | {"mask": mask, "bias": torch.randn(10), "self_loops": True}
    dirty = clean | {"h": clean["h"].where(mask[:, None, None], math.nan)}
    if "adj" in clean:
        dirty["adj"] = clean["adj"].where(mask[:, None] & mask, math.nan)
    assert_same_results(name, kernel_device, clean, dirty)


@each_op
def test_nan_reaches_the_neighbours(kernel_device, name):
    arguments = moved(arguments_for(name, (1, 6, 2, 3), density=1), kernel_device)
    arguments["h"][0, 2, 1, 0] = math.nan
    out = getattr(ops, name)(**arguments, self_loops=True)
    assert out[0, 2, 1].isnan().all() and out[0, :, 0].isfinite().all()


def test_dropout_is_fair_and_follows_the_generator(device):
    """With one-hot features and no scores, the output is the attention matrix."""
    nodes, rate = 128, 0.3
    h = torch.eye(nodes, device=device)[:, None].expand(2, nodes, 2, nodes)
    att = torch.zeros(2, nodes, device=device)

    def weights(dropout=rate):
        return ops.gat_aggregate(h, torch.ones(nodes, nodes, device=device), att, att, dropout=dropout) * nodes

    torch.manual_seed(3)
    first, second = weights(), weights()
    torch.manual_seed(3)
    assert torch.equal(first, weights())
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    dropped = first == 0
    assert dropped.float().mean().item() == pytest.approx(rate, abs=0.01)
    for other in (second == 0, *(dropped.roll(1, axis) for axis in range(4))):
        assert (dropped & other).float().mean().item() == pytest.approx(rate**2, abs=0.01)
    assert not weights(1.0).any()
