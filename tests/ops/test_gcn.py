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
    random_adjacency,
    random_edges,
    random_mask,
)

AS_A_LAYER = {"self_loop": 1.0, "normalize": True}


def graph_arguments(name, batch, nodes, density=0.3):
    if name == "gcn_aggregate":
        return {"adj": random_adjacency(batch, nodes, nodes, density=density)}
    count = int(nodes * nodes * density)
    return {"edge_index": random_edges(nodes, count), "edge_weight": torch.rand(count) + 0.1}


each_op = pytest.mark.parametrize("name", ["gcn_aggregate", "gcn_aggregate_edges"])


@each_op
@each_dtype
def test_matches_reference(kernel_device, name, dtype):
    arguments = {"h": torch.randn(2, 13, 21), "bias": torch.randn(21), **graph_arguments(name, 2, 13)}
    assert_matches_reference(name, kernel_device, dtype, mask=random_mask(2, 13), **arguments, **AS_A_LAYER)


@each_op
@pytest.mark.parametrize("density", [0, 0.03, 1])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 70, 129), (1, 200, 16), (1, 67, 300), (33, 10, 64), (1, 530, 7)])
def test_sizes_that_span_tiles(device, name, density, shape):
    batch, nodes, channels = shape
    arguments = {"h": torch.randn(shape), "bias": torch.randn(channels), **AS_A_LAYER}
    arguments |= graph_arguments(name, batch, nodes, density)
    assert_matches_reference(name, device, **arguments, frozen=["adj", "edge_weight"])
    assert_matches_reference(name, device, **arguments, mask=random_mask(batch, nodes), activation="tanh")


@each_op
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 18), st.integers(1, 35)),
    density=st.sampled_from([0.1, 0.9]),
    activation=st.sampled_from([None, "relu", "tanh", "sigmoid"]),
    chosen=st.sets(st.sampled_from(["mask", "bias", "self_loop", "normalize", "min_degree", "variant"])),
)
def test_any_mix_of_options(kernel_device, name, shape, density, activation, chosen):
    torch.manual_seed(sum(shape))
    batch, nodes, channels = shape
    options = {
        "mask": random_mask(batch, nodes),
        "bias": torch.randn(channels),
        "self_loop": 2.0,
        "normalize": True,
        "min_degree": 1.5,
    }
    options = {option: value for option, value in options.items() if option in chosen}
    options |= graph_arguments(name, batch, nodes, density)
    if "variant" in chosen:
        options |= {"adj": options["adj"][0]} if "adj" in options else {"keep_loops": True}
    assert_matches_reference(name, kernel_device, torch.float64, h=torch.randn(shape), activation=activation, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_degree_at_its_bound_has_the_gradient_of_torch_clamp(kernel_device, dtype):
    arguments = {"h": torch.randn(4, 3), "adj": torch.zeros(4, 4), "min_degree": 1.0, **AS_A_LAYER}
    assert_matches_reference("gcn_aggregate", kernel_device, dtype, **arguments)


def test_plain_aggregation_is_a_matrix_product(kernel_device):
    h, adj = torch.randn(2, 9, 5, device=kernel_device), torch.randn(2, 4, 9, device=kernel_device)
    torch.testing.assert_close(ops.gcn_aggregate(h, adj), adj @ h)
    assert_matches_reference("gcn_aggregate", kernel_device, h=h, adj=adj)
    assert_matches_reference("gcn_aggregate", kernel_device, h=h[0], adj=adj)
    assert_matches_reference("gcn_aggregate", kernel_device, h=h[0], adj=adj[0] > 0)


@pytest.mark.parametrize("keep_loops", [False, True])
def test_edges_without_weights(kernel_device, keep_loops):
    arguments = {"h": torch.randn(7, 3), "edge_index": random_edges(7, 40), "keep_loops": keep_loops}
    assert_matches_reference("gcn_aggregate_edges", kernel_device, **arguments, self_loop=2.0, normalize=True)


def test_a_node_with_thousands_of_edges(device):
    edge_index = torch.cat([random_edges(3000, 9000, 2), random_edges(3000, 9000, 2).flip(0)], dim=1)
    arguments = {"h": torch.randn(3000, 20), "edge_index": edge_index, "edge_weight": torch.rand(18000)}
    assert_matches_reference("gcn_aggregate_edges", device, **arguments, **AS_A_LAYER)


def test_a_directed_graph_means_the_same_in_both_forms(kernel_device):
    h, adj = torch.randn(8, 4, device=kernel_device), random_adjacency(8, 8).to(kernel_device)
    target, source = adj.nonzero().T
    for module in (ops, reference):
        listed = module.gcn_aggregate_edges(h, torch.stack([source, target]), adj[target, source], **AS_A_LAYER)
        torch.testing.assert_close(listed, module.gcn_aggregate(h, adj, **AS_A_LAYER))


@each_op
@pytest.mark.parametrize("density", [0.1, 1])
def test_what_lies_under_a_mask_is_ignored(kernel_device, name, density):
    mask = random_mask(20)
    clean = {"h": torch.randn(2, 20, 5), "mask": mask, "bias": torch.randn(5), **AS_A_LAYER}
    clean |= graph_arguments(name, 2, 20, density)
    dirty = clean | {"h": clean["h"].where(mask[:, None], math.nan)}
    if "adj" in clean:
        dirty["adj"] = clean["adj"].where(mask[:, None] & mask, math.nan)
    else:
        dirty["edge_weight"] = clean["edge_weight"].where(mask[clean["edge_index"]].all(0), math.nan)
    assert_same_results(name, kernel_device, clean, dirty)


@pytest.mark.parametrize("activation", [None, "relu", "tanh", "sigmoid"])
def test_nan_reaches_the_neighbours(kernel_device, activation):
    h, adj = torch.ones(3, 2, device=kernel_device), torch.eye(3, device=kernel_device).roll(1, 0)
    h[0] = math.nan
    assert ops.gcn_aggregate(h, adj, activation=activation)[1].isnan().all()
    adj[2, 1] = math.nan
    assert ops.gcn_aggregate(h.nan_to_num(), adj, normalize=True, activation=activation)[2].isnan().all()


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_activations_are_accurate_at_every_scale(kernel_device, activation):
    magnitudes = torch.logspace(-12, 1.9, 200, device=kernel_device)
    h = torch.cat([magnitudes, -magnitudes])[None]
    actual = ops.gcn_aggregate(h, torch.ones_like(h[:, :1]), activation=activation)
    torch.testing.assert_close(actual.double(), getattr(torch, activation)(h.double()), rtol=1e-5, atol=0)


@pytest.mark.cpu
def test_a_negative_degree_is_an_error():
    arguments = torch.ones(2, 3), torch.tensor([[0], [1]]), torch.tensor([-2.0])
    with pytest.raises(ValueError, match=r"edge_weight.*negative degree"):
        ops.gcn_aggregate_edges(*arguments, **AS_A_LAYER)
    assert ops.gcn_aggregate_edges(*arguments, **AS_A_LAYER, min_degree=1.0).isfinite().all()


@pytest.mark.cpu
@pytest.mark.parametrize("density", [0.05, 0.9])
@pytest.mark.parametrize("sizes", [(5, 37, 21), (1, 300, 530)])
def test_bfloat16_is_float32_rounded_once(sizes, density):
    batch, nodes, channels = sizes
    h, upstream = torch.randn(2, batch, nodes, channels).bfloat16()
    h[0, 1, :3] = torch.tensor([torch.nan, torch.inf, -3e38])
    adj, bias = (torch.rand(batch, nodes, nodes) - 1 + density).relu().bfloat16(), torch.randn(channels)

    def run(dtype):
        leaves = h.to(dtype).requires_grad_(), bias.requires_grad_()
        out = ops.gcn_aggregate(leaves[0], adj.to(dtype), bias=bias, self_loop=1.0, normalize=True)
        return out, *torch.autograd.grad(out, leaves, upstream.to(dtype))

    for narrow, wide in zip(run(torch.bfloat16), run(torch.float32), strict=True):
        torch.testing.assert_close(narrow, wide.to(narrow.dtype), rtol=0, atol=0, equal_nan=True)
