"""The edge-list layers under PyTorch Geometric's tools, and without it."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch

import pygraphnlp
from pygraphnlp import nn, ops
from pygraphnlp.nn import gat, gcn

from ..support.graphs import random_edges
from ..support.peers import import_peer, needs_torchscript
from .test_graph_layers import LISTED, assert_same, both, inputs_for

geometric = import_peer("torch_geometric")
pyg = geometric.nn
each_layer = pytest.mark.parametrize("name", LISTED)
HOOKS = [
    f"register_{step}_forward{when}_hook" for step in ("propagate", "message", "aggregate") for when in ("", "_pre")
]


def uses_kernels(layer, *args):
    with torch.profiler.profile() as profile:
        layer(*args)
    return any("pygraphnlp_kernels" in event.name and "project" not in event.name for event in profile.events())


@pytest.mark.parametrize(("name", "options"), [("GCNConv", {"normalize": False}), ("GATConv", {})])
def test_ours_may_be_patched_over_the_peers_name(name, options, monkeypatch):
    layer, inputs, calls = getattr(nn, name)(6, 4, **options), inputs_for(name), []
    expected = layer(*inputs)
    monkeypatch.setattr(pyg, name, type(layer))
    layer.register_message_forward_hook(lambda *arguments: calls.append(arguments))
    torch.testing.assert_close(layer(*inputs), expected)
    assert len(calls) == 1


@each_layer
def test_a_plain_call_runs_on_the_kernels(name):
    class Renamed(getattr(nn, name)):
        pass

    x, edges = inputs_for(name)
    matrix = geometric.utils.to_torch_csr_tensor(edges, size=9)
    for layer in (getattr(nn, name)(6, 4), Renamed(6, 4, aggr="mean")):
        assert isinstance(layer, getattr(pyg, name))
        for graph in (edges, geometric.EdgeIndex(edges), matrix):
            assert uses_kernels(layer, x, graph)
        layer.explain = True
        layer.explain = None
        layer.register_message_forward_hook(print).remove()
        assert uses_kernels(pickle.loads(pickle.dumps(layer)) if type(layer) is not Renamed else layer, x, edges)


@each_layer
@pytest.mark.parametrize("where", ["subclass", "instance", "class"])
def test_an_overridden_message_is_honoured(monkeypatch, name, where):
    class Silent(getattr(nn, name)):
        def message(self, x_j):
            return torch.zeros_like(x_j)

    layer = (Silent if where == "subclass" else getattr(nn, name))(6, 4)
    if where == "instance":
        layer.message = lambda x_j, **_: torch.zeros_like(x_j)
    elif where == "class":
        monkeypatch.setattr(type(layer), "message", lambda self, x_j, **_: torch.zeros_like(x_j))
    assert not layer(*inputs_for(name)).any()


@each_layer
@pytest.mark.parametrize("step", ["propagate", "aggregate", "update"])
def test_other_overridden_steps_are_honoured(name, step):
    class Doubling(getattr(nn, name)):
        pass

    def aggregate(self, inputs, index, dim_size):
        return 2 * super(Doubling, self).aggregate(inputs, index, None, dim_size)

    steps = {
        "propagate": lambda self, *args, **kwargs: 2 * super(Doubling, self).propagate(*args, **kwargs),
        "aggregate": aggregate,
        "update": lambda self, inputs: 2 * inputs,
    }
    steps[step].__name__ = step
    setattr(Doubling, step, steps[step])
    layer, plain, inputs = Doubling(6, 4), getattr(nn, name)(6, 4), inputs_for(name)
    layer.load_state_dict(plain.state_dict())
    torch.testing.assert_close(layer(*inputs), 2 * plain(*inputs))


@pytest.mark.parametrize(
    ("name", "options", "register"),
    [
        *[(name, {}, register) for name in LISTED for register in HOOKS],
        ("GATConv", {"heads": 2, "residual": True}, "register_edge_update_forward_hook"),
        ("GCNConv", {"improved": True, "cached": True, "flow": "target_to_source"}, HOOKS[0]),
        ("GCNConv", {"normalize": False}, HOOKS[0]),
        ("GATConv", {"flow": "target_to_source"}, HOOKS[0]),
    ],
)
def test_a_hook_is_called_and_changes_nothing(name, options, register):
    layer, inputs, calls = getattr(nn, name)(6, 4, **options), inputs_for(name), []
    expected = layer(*inputs)
    with getattr(layer, register)(lambda *_: calls.append(1)):
        torch.testing.assert_close(layer(*inputs), expected)
    torch.testing.assert_close(layer(*inputs), expected)
    assert calls == [1]


@pytest.mark.parametrize(
    ("name", "options"),
    [("GCNConv", {}), ("GCNConv", {"self_loop": 1.0, "normalize": True, "keep_loops": True}), ("GATConv", {})],
    ids=str,
)
def test_a_hook_works_on_a_prepared_graph(name, options):
    layer, (x, edges) = getattr(nn, name)(6, 4), inputs_for(name)
    expected = 2 * layer(x, edges)
    layer.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    torch.testing.assert_close(layer(x, ops.prepare_graph(edges, 9, **options)), expected)


@pytest.mark.filterwarnings("ignore")
@each_layer
def test_onnx_export_takes_the_peer_s_code(name):
    import_peer("onnx")
    runtime, layer, (x, edges) = import_peer("onnxruntime"), getattr(nn, name)(6, 4).eval(), inputs_for(name)
    program = torch.onnx.export(layer, (x, edges), input_names=["x", "edges"], opset_version=18, verbose=False)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    (out,) = session.run(None, {"x": x.numpy(), "edges": edges.numpy()})
    torch.testing.assert_close(torch.from_numpy(out), layer(x, edges))


def test_a_hook_on_the_sparse_product_is_called():
    ours, theirs = both("GCNConv", 6, 4)
    for layer in (ours, theirs):
        layer.register_message_and_aggregate_forward_hook(lambda module, inputs, out: 2 * out)
    x, matrix = torch.randn(9, 6), geometric.utils.to_torch_csr_tensor(random_edges(9, 20), size=9)
    torch.testing.assert_close(ours(x, matrix), theirs(x, matrix))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {"aggr": "max"}) for name in LISTED],
        ("GCNConv", {"aggr": "softmax", "aggr_kwargs": {"learn": True}}),
        ("GCNConv", {"aggr": ["sum", "max"], "aggr_kwargs": {"mode": "sum"}}),
        ("GCNConv", {"decomposed_layers": 2}),
        ("GCNConv", {"node_dim": 0}),
    ],
    ids=str,
)
def test_options_that_the_kernels_lack_give_the_peer_s_results(name, options):
    assert_same(*both(name, 6, 4, **options), *inputs_for(name))


def test_a_reversed_bipartite_gat_gives_the_peer_s_result():
    layers = both("GATConv", (6, 5), 4, flow="target_to_source")
    assert_same(*layers, (torch.randn(9, 6), torch.randn(9, 5)), random_edges(9, 20))


class Model(torch.nn.Module):
    def __init__(self, first):
        super().__init__()
        self.first, self.second = first, pyg.SAGEConv(4, 3)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def models(name, **options):
    ours, theirs = map(Model, both(name, 6, 4, **options))
    ours.second = copy.deepcopy(theirs.second)
    return ours, theirs


@each_layer
def test_gnn_explainer_scores_the_edges_as_with_the_peer(name):
    (x, edges), masks = inputs_for(name), []
    for model in models(name):
        assert geometric.utils.get_num_hops(model) == 2
        explainer = geometric.explain.Explainer(
            model,
            geometric.explain.GNNExplainer(epochs=4),
            "model",
            {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"},
            edge_mask_type="object",
        )
        torch.manual_seed(1)
        masks.append(explainer(x, edges, index=int(edges[1, 0])).edge_mask)
    assert masks[0].any()
    torch.testing.assert_close(*masks)


@each_layer
def test_to_hetero_sums_over_edge_types(name):
    types = [("word", "follows", "word"), ("word", "governs", "word")]
    ours, theirs = (pyg.to_hetero(model, (["word"], types)) for model in models(name))
    ours.load_state_dict(theirs.state_dict())
    inputs = {"word": torch.randn(9, 6)}, {each: random_edges(9, 20) for each in types}
    torch.testing.assert_close(ours(*inputs), theirs(*inputs))


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@needs_torchscript
def test_torchscript_compiles_the_peer_s_code():
    model, inputs = models("GCNConv")[0], inputs_for("GCNConv")
    expected = model(*inputs)
    torch.testing.assert_close(torch.jit.script(model)(*inputs), expected)
    assert uses_kernels(pygraphnlp.speed_up(model), *inputs)
    with pytest.raises(NotImplementedError, match="improved"):
        torch.jit.script(nn.GCNConv(6, 4, improved=True))


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("GCN", (6, 8, 2), {}),
        ("GCN", (6, 8, 2), {"improved": True, "cached": True}),
        ("GAT", (6, 8, 2), {"heads": 2, "residual": True}),
        ("DenseGCNConv", (6, 4), {}),
        ("DenseGATConv", (6, 4), {}),
        ("RGCNConv", (6, 4, 3), {"num_bases": 2}),
        ("FastRGCNConv", (6, 4, 3), {}),
    ],
    ids=str,
)
def test_speed_up_keeps_the_parameters_and_the_results(name, arguments, options):
    model, inputs = getattr(pyg, name)(*arguments, **options), inputs_for(name)
    inputs += (torch.randint(3, (27,)),) * ("RGCN" in name)
    expected, parameters, state = model(*inputs), list(model.parameters()), torch.get_rng_state()
    assert not uses_kernels(model, *inputs)
    assert pygraphnlp.speed_up(model) is model and torch.equal(torch.get_rng_state(), state)
    assert all(one is other for one, other in zip(model.parameters(), parameters, strict=True))
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert uses_kernels(each, *inputs)
        torch.testing.assert_close(each(*inputs), expected)


def test_speed_up_keeps_lazy_weights_hooks_and_subclasses():
    class Own(pyg.GCNConv):
        pass

    layers = torch.nn.ModuleList([pyg.GCNConv(-1, 4), pyg.GCNConv(6, 4), pyg.GCNConv(6, 4), Own(6, 4)])
    lazy, hooked, patched, own = layers
    weight, inputs = lazy.lin.weight, inputs_for("GCNConv")
    lazy.explain = True
    lazy.explain = None
    hooked.register_message_forward_hook(lambda module, inputs, out: 0 * out)
    patched.update = lambda out: 0 * out
    pygraphnlp.speed_up(layers)
    assert uses_kernels(lazy, *inputs) and lazy.lin.weight is weight and weight.shape == (4, 6)
    assert not hooked(*inputs).any() and not patched(*inputs).any() and type(own) is Own


def test_speed_up_swaps_a_crf():
    layer, emissions, tags = import_peer("torchcrf").CRF(3, True), torch.randn(2, 5, 3), torch.randint(3, (2, 5))
    transitions, expected = layer.transitions, (layer(emissions, tags), layer.decode(emissions))
    pygraphnlp.speed_up(torch.nn.Sequential(layer))
    assert type(layer) is nn.CRF and layer.transitions is transitions
    torch.testing.assert_close((layer(emissions, tags), layer.decode(emissions)), expected)


@pytest.mark.parametrize("make", [gcn.GCNConv, gat.GATConv])
def test_a_stand_alone_layer_refuses_what_it_cannot_honour(make):
    class Silent(make):
        def message(self, x_j):
            return 0 * x_j

    with pytest.raises(NotImplementedError, match="message"):
        Silent(6, 4)
    for name, value in {"aggr": "max", "decomposed_layers": 2, "node_dim": 1, "explain": True}.items():
        with pytest.raises(NotImplementedError, match=name):
            make(6, 4, **{name: value})
        with pytest.raises(NotImplementedError, match=name):
            setattr(make(6, 4), name, value)
    with pytest.raises(TypeError, match="head"):
        make(6, 4, head=2)


def test_the_layers_stand_alone_where_the_peer_fails_to_import(tmp_path):
    (tmp_path / "torch_geometric.py").write_text("import torch; torch.jit.gone")
    script = f"""
import sys, torch
sys.path.insert(0, {str(tmp_path)!r})
from pygraphnlp.nn import GATConv, GCNConv, gat, gcn
assert GCNConv is gcn.GCNConv and GATConv is gat.GATConv
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
