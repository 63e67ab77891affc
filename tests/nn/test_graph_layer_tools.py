"""The graph layers under torch's own tools: autocast, compilers, exporters, copies and other processes."""

import copy
import inspect
import io
import multiprocessing
import pickle
from pathlib import Path

import pytest
import torch
from torch.export import Dim

from pygraphnlp import nn

from ..conftest import needs_cuda
from ..support.graphs import assert_near, random_adjacency, random_edges, random_mask
from ..support.peers import needs_torchscript


class Model(torch.nn.Module):
    """All the layers, one after another."""

    def __init__(self, width=16):
        super().__init__()
        self.dense_gcn, self.dense_gat = (
            nn.DenseGCNConv(width, width),
            nn.DenseGATConv(width, width // 2, heads=2),
        )
        self.gcn, self.gat = (
            nn.GCNConv(width, width),
            nn.GATConv(width, width, heads=2, concat=False, edge_dim=3),
        )
        self.fusion = nn.GatedFusion(width)

    def forward(self, x, adj, mask, edges, features):
        x = self.fusion(self.dense_gcn(x, adj, mask), self.dense_gat(x, adj, mask))
        return self.gat(self.gcn(x, edges, features[:, 0].abs()), edges, features)


def inputs(batch=3, nodes=9, width=16, device="cpu"):
    tensors = (
        torch.randn(batch, nodes, width),
        random_adjacency(batch, nodes, nodes),
        random_mask(batch, nodes),
    )
    return tuple(each.to(device) for each in (*tensors, random_edges(nodes, 4 * nodes), torch.randn(4 * nodes, 3)))


def step(model, arguments):
    out = model(*arguments)
    return [out, *torch.autograd.grad(out.float().square().sum(), list(model.parameters()))]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_halves(device, dtype):
    model, arguments = Model().to(device), inputs(device=device)
    expected = step(model, arguments)
    with torch.autocast(device, dtype):
        mixed = step(model, arguments)
    halves = step(model.to(dtype), [each.to(dtype) if each.is_floating_point() else each for each in arguments])
    for actual in (mixed, halves):
        assert actual[0].dtype == dtype
        assert_near(
            torch.cat([each.flatten() for each in actual]),
            torch.cat([each.flatten() for each in expected]),
            0.03,
        )


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])])
def test_one_compiled_graph_serves_every_size(where):
    torch.compiler.reset()
    model = Model().to(where)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for stance, sizes in [("default", (5, 9)), ("fail_on_recompile", (4, 13))]:
        arguments = inputs(*sizes, device=where)
        with torch.compiler.set_stance(stance):
            for actual, expected in zip(step(compiled, arguments), step(model, arguments), strict=True):
                assert_near(actual, expected, 1e-5)


@pytest.mark.parametrize("name", ["DenseGATConv", "GATConv"])
def test_dropout_and_returned_weights_compile(name):
    torch.compiler.reset()
    layer, (x, adj, _, edges, _) = getattr(nn, name)(16, 4, heads=2, dropout=0.3), inputs()
    outputs = []
    for function in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        outputs.append(function(x, edges if name == "GATConv" else adj, return_attention_weights=True))
    torch.testing.assert_close(*outputs)


def test_export_saves_loads_and_takes_other_sizes():
    model, (batch, nodes, edges) = Model(), (Dim(name) for name in ("batch", "nodes", "edges"))
    shapes = (
        {0: batch, 1: nodes},
        {0: batch, 1: nodes, 2: nodes},
        {0: batch, 1: nodes},
        {1: edges},
        {0: edges},
    )
    saved = io.BytesIO()
    torch.export.save(torch.export.export(model, inputs(), dynamic_shapes=shapes), saved)
    program, arguments = torch.export.load(saved), inputs(5, 14)
    torch.testing.assert_close(program.module()(*arguments), model(*arguments))
    torch.testing.assert_close(program.run_decompositions().module()(*arguments), model(*arguments))


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("bias", [False, True])
@needs_torchscript
def test_dense_layers_script_and_trace(bias):
    x, adj, mask, *_ = inputs()
    for layer in (
        nn.DenseGCNConv(16, 4, bias=bias),
        nn.DenseGATConv(16, 4, heads=2, concat=False, bias=bias),
    ):
        scripted = torch.jit.script(layer)
        torch.testing.assert_close(step(scripted, (x, adj, mask)), step(layer, (x, adj, mask)))
        torch.testing.assert_close(scripted(x[0], adj[0]), layer(x[0], adj[0]))
        other = inputs(2, 5)[:2]
        torch.testing.assert_close(torch.jit.trace(layer, (x, adj), check_trace=False)(*other), layer(*other))


def test_deepcopy_and_pickle():
    model, arguments = Model(), inputs()
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(*arguments), model(*arguments))
    assert pickle.loads(pickle.dumps(nn.GCNConv(-1, 4)))(arguments[0], arguments[3]).shape == (3, 9, 4)


LAYERS = ["DenseGCNConv", "DenseGATConv", "GCNConv", "GATConv"]


def arguments_for(name):
    x, adj, _, edges, _ = inputs()
    return x, adj if name.startswith("Dense") else edges


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in LAYERS), ("GCNConv", {"cached": True})])
def test_a_layer_first_called_in_inference_mode_trains(name, options):
    layer, arguments = getattr(nn, name)(-1, 4, **options), arguments_for(name)
    with torch.inference_mode():
        before = layer(*arguments)
    layer(*arguments).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    assert layer.lin.weight.grad.any() and not torch.equal(layer(*arguments), before)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float64], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_features_of_another_dtype_are_named(name, dtype):
    x, graph = arguments_for(name)
    with pytest.raises(TypeError, match=f"x is {dtype}"):
        getattr(nn, name)(16, 4)(x.to(dtype), graph)


def test_a_global_hook_sees_every_linear_layer():
    model, seen = Model(), set()
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        model(*inputs())
    assert {module for module in model.modules() if hasattr(module, "weight")} <= seen


def test_from_pretrained_initialises_what_the_checkpoint_lacks(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")

    class WithGraphs(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert, self.graphs = transformers.BertModel(config), Model()
            self.post_init()

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=9, **sizes)).save_pretrained(tmp_path / "bert")
    monkeypatch.setattr(torch, "empty_like", lambda like, **options: torch.full_like(like, 1e9, **options))
    model = WithGraphs.from_pretrained(tmp_path / "bert")
    for name, parameter in model.graphs.named_parameters():
        assert parameter.abs().max() < 2 and parameter.any() != name.endswith("bias"), name
    model.save_pretrained(tmp_path / "whole")
    torch.testing.assert_close(WithGraphs.from_pretrained(tmp_path / "whole").state_dict(), model.state_dict())


def test_values_given_to_a_layer_built_on_the_meta_device_stay():
    with torch.device("meta"):
        layer = nn.DenseGATConv(4, 4)
    for parameter in layer.to_empty(device="cpu").parameters():
        torch.nn.init.ones_(parameter)
    inspect.getmembers(layer)
    assert all((parameter == 1).all() for parameter in layer.parameters())


@torch.no_grad()
def _predict(job):
    model, arguments = job
    return model(*arguments)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_forked_pools_and_data_loader_workers():
    """Large enough that the parent has run threads, which is what makes a naive child hang."""
    job, threads = (Model(128), inputs(4, 100, 128)), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = _predict(job)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            torch.testing.assert_close(pool.apply_async(_predict, [job]).get(60), expected)
        loader = torch.utils.data.DataLoader([job], None, num_workers=1, collate_fn=_predict, timeout=60)
        torch.testing.assert_close(next(iter(loader)), expected)
    finally:
        torch.set_num_threads(threads)


def _train_on_one_rank(rank, folder, model, batches):
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model))
    for _ in range(2):  # an unused parameter shows only in the second step
        parallel.zero_grad()
        parallel(*batches[rank]).square().sum().backward()
    torch.save([parameter.grad for parameter in parallel.parameters()], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path):
    model, batches = Model(), [inputs(), inputs(2, 7)]
    torch.multiprocessing.spawn(_train_on_one_rank, (tmp_path, model, batches), nprocs=2)
    expected = [(one + other) / 2 for one, other in zip(*(step(model, batch)[1:] for batch in batches), strict=True)]
    torch.testing.assert_close(torch.load(tmp_path / "1.pt"), expected)


def test_layers_pickled_whole_by_the_first_release_still_work():
    stored = torch.load(Path(__file__).parents[1] / "stored" / "graph_layers.pt", weights_only=False)
    for layer, arguments, expected in stored["calls"]:
        torch.testing.assert_close(layer(*arguments), expected)
    assert stored["lazy"](*stored["calls"][0][1]).shape == (5, 2)
