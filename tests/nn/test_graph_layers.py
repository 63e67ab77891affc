"""The graph layers against PyTorch Geometric's, and where they differ from those on purpose."""

import copy
import math

import pytest
import torch

from pygraphnlp import nn
from pygraphnlp.ops import projection

from ..support.graphs import assert_near, random_adjacency, random_edges, random_mask
from ..support.peers import import_peer

pyg = import_peer("torch_geometric.nn")

DENSE, LISTED = ["DenseGCNConv", "DenseGATConv"], ["GCNConv", "GATConv"]


def both(name, *args, device="cpu", **kwargs):
    """Ours and the peer, with the same random parameters. Loading one's checkpoint into the other is strict."""
    theirs, ours = getattr(pyg, name)(*args, **kwargs), getattr(nn, name)(*args, **kwargs)
    if theirs.bias is not None:
        torch.nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(device), theirs.to(device)


def on(device, value):
    if isinstance(value, tuple):
        return tuple(on(device, each) for each in value)
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().to(device).requires_grad_(value.is_floating_point())


def results(layer, args, kwargs):
    """The outputs, and the gradients of the inputs and parameters."""
    args = on(layer.lin.weight.device if layer.lin else layer.lin_src.weight.device, args)
    out = layer(*args, **kwargs)
    outputs = [out] if isinstance(out, torch.Tensor) else [out[0], *out[1]]
    inputs = [each for arg in args for each in (arg if isinstance(arg, tuple) else [arg])]
    leaves = [each for each in inputs if getattr(each, "requires_grad", False)]
    loss = sum(each.sin().sum() for each in outputs if each.is_floating_point())
    leaves += [parameter for _, parameter in sorted(layer.named_parameters())]
    return [*outputs, *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def assert_same(ours, theirs, *args, **kwargs):
    for place, (one, other) in enumerate(zip(results(ours, args, kwargs), results(theirs, args, kwargs), strict=True)):
        assert_near(one, other, 1e-5, f"result {place}")


def inputs_for(name, nodes=9, width=6):
    if name in DENSE:
        return torch.randn(2, nodes, width), random_adjacency(2, nodes, nodes)
    return torch.randn(nodes, width), random_edges(nodes, 3 * nodes)


@pytest.mark.parametrize(
    ("name", "in_channels", "options"),
    [
        *[(name, width, {}) for name in DENSE + LISTED for width in (6, -1)],
        ("DenseGATConv", 6, {"heads": 3, "concat": False, "bias": False}),
        ("GATConv", (6, 6), {"heads": 2, "edge_dim": 3, "residual": True}),
    ],
)
def test_the_same_seed_gives_the_same_checkpoint_and_repr(name, in_channels, options):
    inputs, layers = inputs_for(name), []
    for module in (nn, pyg):
        torch.manual_seed(1)
        layers.append(getattr(module, name)(in_channels, 4, **options))
        layers[-1](*inputs)
    ours, theirs = layers
    assert repr(ours) == repr(theirs)
    assert list(map(repr, ours.children())) == list(map(repr, theirs.children()))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", DENSE + LISTED)
def test_lazy_layers_take_their_width_from_a_checkpoint(name):
    _, theirs = both(name, 6, 4)
    ours = copy.deepcopy(getattr(nn, name)(-1, 4))
    ours.load_state_dict(getattr(nn, name)(-1, 4).state_dict())
    ours.load_state_dict(theirs.state_dict())
    assert_same(ours, theirs, *inputs_for(name))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("DenseGCNConv", {}),
        ("DenseGCNConv", {"improved": True, "bias": False}),
        ("DenseGATConv", {"heads": 3, "negative_slope": 0.05}),
        ("DenseGATConv", {"heads": 2, "concat": False}),
    ],
)
def test_dense_layers_match(device, name, options):
    ours, theirs = both(name, 6, 4, device=device, **options)
    x, adj = inputs_for(name)
    assert_same(ours, theirs, x, adj)
    assert_same(ours, theirs, x, adj[0])
    assert_same(ours, theirs, x[0], adj[0])
    assert_same(ours, theirs, x, adj + torch.eye(9).roll(1, 0), add_loop=False)

    mask = random_mask(2, 9)
    adj = adj * mask[:, :, None] * mask[:, None, :]
    for shared in (False, True):
        arguments = on(device, (x, adj[0], mask[0]) if shared else (x, adj, mask.long()))
        assert_near(ours(*arguments), theirs(*arguments), 1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"improved": True}, {"add_self_loops": False}, {"normalize": False}, {"flow": "target_to_source"}],
    ids=str,
)
def test_gcn_matches(device, options):
    ours, theirs = both("GCNConv", 6, 4, device=device, **options)
    x, edges = inputs_for("GCNConv")
    if not options.get("improved"):
        assert_same(ours, theirs, x, edges)
    # The peer gives every duplicate of a self-loop the gradient of the one that counts, so there are none here.
    edges = torch.cat([edges[:, edges[0] != edges[1]], torch.tensor([[2, 0, 0], [2, 1, 1]])], dim=1)
    weights = torch.rand(edges.shape[1]) + 0.1
    if options.get("add_self_loops") is False:  # and it has NaN gradients at a degree of 0
        edges, weights = (
            torch.cat([edges, torch.arange(9).expand(2, 9)], 1),
            torch.cat([weights, torch.ones(9)]),
        )
    assert_same(ours, theirs, x, edges, weights)
    assert_same(ours, theirs, torch.randn(2, 3, 9, 6), edges, weights)


def test_gcn_keeps_the_last_of_duplicate_loops():
    ours, theirs = both("GCNConv", 6, 4)
    arguments = torch.randn(2, 6), torch.tensor([[0, 0, 1], [0, 0, 0]]), torch.tensor([5.0, 3.0, 1.0])
    torch.testing.assert_close(ours(*arguments), theirs(*arguments))


def test_improved_holds_without_edge_weights():
    ours, theirs = both("GCNConv", 6, 4, improved=True)
    x, edges = inputs_for("GCNConv")
    torch.testing.assert_close(ours(x, edges), theirs(x, edges, torch.ones(edges.shape[1])))


def test_cached_gcn_keeps_its_first_graph_until_reset():
    ours, theirs = both("GCNConv", 6, 4, cached=True)
    (x, first), (_, second) = inputs_for("GCNConv"), inputs_for("GCNConv")
    for edges in (first, second):
        assert_same(ours, theirs, x, edges)
    for layer in (ours, theirs):
        torch.manual_seed(2)
        layer.reset_parameters()
    assert_same(ours, theirs, x, second)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"heads": 3, "residual": True},
        {"heads": 2, "concat": False, "residual": True, "negative_slope": 0.5},
        {"heads": 2, "add_self_loops": False, "bias": False, "edge_dim": 3},
        {"heads": 2, "flow": "target_to_source", "edge_dim": 3},
        *[{"heads": 2, "edge_dim": 3, "fill_value": fill} for fill in ("mean", "add", "min", "max", "mul", 0.5)],
        {"edge_dim": 3, "fill_value": torch.tensor([1.0, 2.0, 3.0])},
    ],
    ids=str,
)
@pytest.mark.parametrize("in_channels", [6, (6, 6)], ids=str)
def test_gat_matches(device, in_channels, options):
    ours, theirs = both("GATConv", in_channels, 4, device=device, **options)
    x, edges = inputs_for("GATConv")
    assert_same(ours, theirs, x, edges)
    assert_same(ours, theirs, x, edges, torch.randn(27, 3), return_attention_weights=True)
    assert_same(ours, theirs, x, edges[:, :0])


@pytest.mark.parametrize("targets", [4, 12])
@pytest.mark.parametrize("in_channels", [6, (6, 5)], ids=str)
def test_bipartite_gat_matches(device, in_channels, targets):
    ours, theirs = both("GATConv", in_channels, 4, heads=2, edge_dim=1, fill_value=1.0, residual=True, device=device)
    sources, edges = torch.randn(9, 6), random_edges(9, 30, targets)
    features = torch.randn(targets, 6 if in_channels == 6 else 5)
    assert_same(ours, theirs, (sources, features), edges, torch.randn(30), return_attention_weights=True)
    assert_same(ours, theirs, (sources, None), edges, size=(9, targets))
    with pytest.raises(ValueError, match="size"):
        ours(on(device, (sources, features)), edges.to(device), size=(9, targets + 1))


def test_gat_takes_a_batch_that_shares_its_edges(device):
    ours, theirs = both("GATConv", 6, 4, heads=2, edge_dim=3, device=device)
    x, edges, features = on(device, (torch.randn(3, 9, 6), random_edges(9, 20), torch.randn(20, 3)))
    out, (_, weights) = ours(x, edges, features, return_attention_weights=True)
    for item in range(3):
        expected, (_, expected_weights) = theirs(x[item], edges, features, return_attention_weights=True)
        torch.testing.assert_close((out[item], weights[item]), (expected, expected_weights))


@pytest.mark.parametrize("name", ["DenseGATConv", "GATConv"])
def test_returned_weights_are_those_used_after_dropout(device, name):
    layer = getattr(nn, name)(6, 4, heads=2, dropout=0.5, bias=False).to(device)
    x, graph = on(device, inputs_for(name))
    out, weights = layer(x, graph, return_attention_weights=True)
    h = layer.lin(x).unflatten(-1, (2, 4))
    if name == "GATConv":
        (source, target), weights = weights
        expected = torch.zeros_like(h).index_add(0, target, weights[..., None] * h[source])
    else:
        expected = torch.einsum("bijh,bjhc->bihc", weights, h)
    torch.testing.assert_close(out, expected.flatten(-2))
    assert not torch.equal(out, layer(x, graph))
    assert torch.equal(layer.eval()(x, graph), layer(x, graph))


@pytest.mark.parametrize("name", DENSE)
@pytest.mark.parametrize("replace_lin", [False, True])
def test_a_masked_node_has_no_effect(device, name, replace_lin):
    layer, _ = both(name, 6, 4, device=device)
    if replace_lin:
        layer.lin = torch.nn.Linear(6, 4, device=device)
    x, adj, mask = torch.randn(1, 9, 6), torch.rand(1, 9, 9), torch.arange(9) < 6
    x[:, 6:] = math.nan
    out, to_x, to_adj, *parameters = results(layer, (x, adj, mask), {})
    expected = results(layer, (x[:, :6], adj[:, :6, :6]), {})
    torch.testing.assert_close([out[:, :6], to_x[:, :6], to_adj[:, :6, :6], *parameters], expected)
    assert not out[:, 6:].any() and not to_x[:, 6:].any()


def test_an_isolated_row_of_the_dense_gat_gives_the_bias(device):
    layer, _ = both("DenseGATConv", 6, 4, heads=2, device=device)
    x, adj = inputs_for("DenseGATConv")
    adj[:, 3] = 0
    out, *gradients = results(layer, (x, adj), {"add_loop": False})
    assert torch.equal(out[0, 3], layer.bias)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("kind", ["GCN", "GAT"])
def test_dense_layers_take_the_modules_of_an_edge_list_layer(kind):
    _, theirs = both(f"{kind}Conv", 6, 4)
    ours = getattr(nn, f"Dense{kind}Conv")(6, 4)
    for part in ("lin", "bias", "att_src", "att_dst")[: 4 if kind == "GAT" else 2]:
        setattr(ours, part, getattr(theirs, part))
    x, adj = torch.randn(9, 6), random_mask(9, 9, keep=0.3).float()
    torch.testing.assert_close(ours(x, adj)[0], theirs(x, adj.T.nonzero().T))


@pytest.mark.parametrize("name", DENSE + LISTED)
def test_the_output_may_be_changed_in_place(name):
    ours, theirs = both(name, 6, 4)
    for layer in (ours, theirs):
        layer.register_forward_hook(lambda module, inputs, out: out.relu_())
    assert_same(ours, theirs, *inputs_for(name))


@pytest.mark.parametrize("name", LISTED)
@pytest.mark.parametrize("options", [{}, {"add_self_loops": False}, {"flow": "target_to_source"}], ids=str)
def test_mean_aggregation_matches(device, name, options):
    assert_same(*both(name, 6, 4, aggr="mean", device=device, **options), *inputs_for(name))


@pytest.mark.filterwarnings("ignore:.*[sS]parse.*")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, options) for name in LISTED for options in ({}, {"aggr": "mean"})],
        ("GCNConv", {"improved": True, "cached": True}),
        ("GCNConv", {"normalize": False, "aggr": "mean"}),
        ("GATConv", {"heads": 2, "concat": False, "add_self_loops": False}),
    ],
    ids=str,
)
def test_a_sparse_adjacency_matches(device, name, options, layout):
    ours, theirs = both(name, 6, 4, device=device, **options)
    x, adj = on(device, torch.randn(9, 6)), (random_adjacency(9, 9) + torch.eye(9) * (torch.arange(9) < 3)).to(device)
    for _ in range(2):
        outputs = ours(x, adj.to_sparse(layout=layout)), theirs(x, adj.to_sparse_csr())
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), x) for out in outputs))
    with pytest.raises(ValueError, match=r"\[8, 8\], got \[9, 9\]|cached"):
        ours(x[:8], adj.to_sparse(layout=layout))


@pytest.mark.filterwarnings("ignore:.*[sS]parse.*")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_a_sparse_adjacency_s_values_get_gradients(layout):
    layer, x, adj = nn.GCNConv(6, 4), torch.randn(9, 6), random_adjacency(9, 9).requires_grad_()
    looped = adj + torch.eye(9)
    scale = looped.sum(1).rsqrt()
    outputs = layer(x, adj.to_sparse(layout=layout)), (scale[:, None] * looped * scale) @ layer.lin(x)
    ours, expected = (torch.autograd.grad(out.sin().sum(), adj)[0] for out in outputs)
    torch.testing.assert_close(ours, expected * (adj != 0))


@pytest.mark.filterwarnings("ignore:.*[sS]parse.*")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_gat_on_a_rectangular_matrix_of_edge_features(layout):
    ours, theirs = both("GATConv", (6, 5), 4, heads=2, edge_dim=3)
    features = torch.randn(4, 9, 3) * random_mask(4, 9, 1, keep=0.4)
    edges = features.any(-1).nonzero().T.flip(0)
    for targets in (torch.randn(4, 5), None):
        x, adj_t = (torch.randn(9, 6), targets), features.to_sparse(layout=layout, dense_dim=1)
        out, (matrix, weights) = ours(x, adj_t, return_attention_weights=True)
        expected, ((source, target), expected_weights) = theirs(
            x, edges, features[edges[1], edges[0]], (9, 4), return_attention_weights=True
        )
        dense = torch.zeros(4, 9, 2).index_put((target, source), expected_weights)
        assert matrix.layout == layout
        torch.testing.assert_close((out, matrix.to_dense(), weights), (expected, dense, matrix.values()))


@pytest.mark.filterwarnings("ignore:.*[sS]parse.*")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
@pytest.mark.parametrize(("name", "width"), [("GCNConv", 6), ("GCNConv", -1), ("GATConv", 6), ("GATConv", (6, 6))])
def test_sparse_features_give_the_dense_result(device, name, width, layout):
    layer, x = getattr(nn, name)(width, 4).to(device), random_adjacency(9, 6).to(device)
    edges = random_edges(9, 20).to(device)
    outputs = layer(x.to_sparse(layout=layout), edges), layer(x, edges)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), list(layer.parameters())) for out in outputs))


def test_an_edge_index_object_gives_its_size():
    wrap, edges = import_peer("torch_geometric").EdgeIndex, random_edges(9, 20, 4)
    layer, x = nn.GATConv(6, 4), torch.randn(9, 6)
    assert torch.equal(layer((x, None), wrap(edges, sparse_size=(9, 4))), layer((x, None), edges, size=(9, 4)))


@pytest.mark.parametrize("hooked", [False, True])
def test_a_cached_gcn_refuses_a_graph_of_another_size(hooked):
    layer, (x, edges) = nn.GCNConv(6, 4, cached=True), inputs_for("GCNConv")
    if hooked:
        layer.register_message_forward_hook(lambda *_: None)
    layer(x, edges)
    for other in [(torch.randn(10, 6), edges), (x, edges[:, 1:]), (x, torch.eye(9).to_sparse())]:
        with pytest.raises(ValueError, match="cached"):
            layer(*other)


@pytest.mark.parametrize("name", DENSE + LISTED)
def test_training_follows_the_peer_s_loss_curve(device, name):
    x, graph = (each.to(device) for each in inputs_for(name, nodes=30))
    labels = torch.randint(3, x.shape[:-1]).to(device)
    curves = []
    for first, second in zip(both(name, 6, 16, device=device), both(name, 16, 3, device=device), strict=True):
        optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.1, momentum=0.9)
        curves.append([])
        for _ in range(40):
            logits = second(first(x, graph).tanh(), graph)
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            curves[-1].append(loss.item())
    assert curves[0] == pytest.approx(curves[1], rel=1e-4)
    assert curves[0][-1] < 0.9 * curves[0][0]


@pytest.mark.cpu
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "sizes", [(3, 5, 2), (2, 301, 530), (77, 301, 45), (4200, 33, 17), (0, 4, 3), (4, 0, 3), (4, 3, 0)]
)
@pytest.mark.parametrize("threshold", [2**31, 2**18])
def test_every_route_of_the_projection(monkeypatch, threshold, sizes, masked):
    monkeypatch.setattr(projection, "SMALLEST_FOR_ONEDNN", threshold)
    monkeypatch.setattr(projection.core, "threads", lambda: 2)
    rows, width_in, width = sizes
    x, weight, real = (
        torch.randn(rows, width_in),
        torch.randn(width, width_in),
        random_mask(rows, keep=0.7 if masked else 1),
    )
    upstream = torch.randn(rows, width) * real[:, None]
    leaves = x.where(real[:, None], math.nan).requires_grad_(), weight.requires_grad_()
    out = projection.project(*leaves, real if masked else None)
    to_x, to_weight = torch.autograd.grad(out, leaves, upstream)
    assert_near(out[real], x[real].double() @ weight.double().T, 1e-6)
    assert_near(to_x, upstream.double() @ weight.double(), 1e-6)
    assert_near(to_weight, upstream.double().T @ x.double(), 1e-6)


@pytest.mark.parametrize("shape", [(4,), (2, 5, 4)])
def test_gated_fusion_has_second_derivatives(shape):
    views = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    layer = nn.GatedFusion(4).double()
    assert torch.autograd.gradgradcheck(lambda first, second, _: layer(first, second), (*views, layer.gate.weight))


def test_gated_fusion_calls_a_hooked_gate():
    layer, (first, second) = nn.GatedFusion(4), torch.randn(2, 3, 4)
    layer.gate.register_forward_hook(lambda module, inputs, out: torch.zeros_like(out))
    torch.testing.assert_close(layer(first, second), (first + second) / 2)


def test_gated_fusion():
    layer, (first, second) = nn.GatedFusion(4), torch.randn(2, 3, 5, 4)
    weight, bias = layer.gate.weight, layer.gate.bias
    gate = (first @ weight[:, :4].T + second @ weight[:, 4:].T + bias).sigmoid()
    torch.testing.assert_close(layer(first, second), gate * first + (1 - gate) * second)
    torch.testing.assert_close(torch.jit.script(layer)(first, second), layer(first, second))
    with pytest.raises(ValueError, match=r"\[3, 5, 4\] and \[5, 4\]"):
        layer(first, second[0])
