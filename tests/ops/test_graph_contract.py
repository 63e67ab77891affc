"""What is true of every graph op: registration, derivatives, layouts, sizes, errors and threads."""

import pytest
import torch

from pygraphnlp import ops, reference
from pygraphnlp.ops import _backends

from ..conftest import needs_cuda
from ..support.graphs import (
    assert_matches_reference,
    assert_near,
    assert_same_results,
    is_float,
    moved,
    random_adjacency,
    random_edges,
    random_mask,
    run,
    scrambled,
)

NAMES = ["cdist", "minmax_adjacency", "topk_sparsify", "gcn_aggregate", "gcn_aggregate_edges"]
NAMES += ["gat_aggregate", "gat_aggregate_edges"]
each_op = pytest.mark.parametrize("name", NAMES)


def sample(name, batch=2, nodes=5, width=3):
    """Arguments with every option on."""
    x, mask = torch.randn(batch, nodes, width), random_mask(batch, nodes, keep=0.9)
    adj = {"adj": random_adjacency(batch, nodes, nodes, density=0.1 if nodes > 20 else 0.6)}
    edges = {"edge_index": random_edges(nodes, 3 * nodes) if nodes else torch.empty(2, 0, dtype=torch.int64)}
    gcn = {"h": x, "mask": mask, "bias": torch.randn(width), "self_loop": 1.0, "normalize": True}
    gat = {"h": torch.randn(batch, nodes, 2, width), "att_src": torch.randn(2, width), "mask": mask}
    gat |= {"att_dst": torch.randn(2, width), "bias": torch.randn(2 * width), "self_loops": True}
    return {
        "cdist": {"x": x, "y": torch.randn(batch, nodes + 1, width)},
        "minmax_adjacency": {"x": x, "mask": mask, "top_k": 3, "diagonal": 1.0},
        "topk_sparsify": {"adj": torch.randn(batch, nodes, nodes), "k": 2, "mask": mask},
        "gcn_aggregate": gcn | adj | {"activation": "tanh"},
        "gcn_aggregate_edges": gcn | edges | {"edge_weight": torch.rand(3 * nodes)},
        "gat_aggregate": gat | adj,
        "gat_aggregate_edges": gat | edges | {"edge_scores": torch.randn(4 * nodes, 2)},
    }[name]


def as_function(name, arguments, module=ops):
    """The op as a function of its differentiable arguments, and those."""
    names = [key for key, value in arguments.items() if is_float(value)]
    names = [key for key in names if (name, key) != ("gat_aggregate", "adj")]

    def function(*tensors):
        return getattr(module, name)(**arguments | dict(zip(names, tensors, strict=True)))

    return function, tuple(arguments[key].detach().requires_grad_() for key in names)


@each_op
def test_a_kernel_serves_the_call(device, name):
    function, leaves = as_function(name, moved(sample(name), device))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*leaves).sum().backward()
    kernels = {event.name for event in profile.events() if event.name.startswith("pygraphnlp_kernels::")}
    assert len(kernels - {"pygraphnlp_kernels::sort_edges"}) == 2, kernels


@each_op
def test_gradcheck(device, name):
    assert torch.autograd.gradcheck(*as_function(name, moved(sample(name), device, torch.float64)))


@each_op
def test_a_second_derivative_is_right_or_refused(device, name):
    function, leaves = as_function(name, moved(sample(name), device, torch.float64))
    if name not in ("cdist", "minmax_adjacency"):
        assert torch.autograd.gradgradcheck(function, leaves)
        return
    gradients = torch.autograd.grad(function(*leaves).sum(), leaves, create_graph=True)
    with pytest.raises(RuntimeError, match="second derivatives"):
        gradients[0].sum().backward()


@each_op
def test_torch_func_and_forward_mode(name):
    function, leaves = as_function(name, moved(sample(name), "cpu", torch.float64))
    expected = torch.autograd.grad(function(*leaves).square().sum(), leaves[0])[0]
    torch.testing.assert_close(torch.func.grad(lambda *args: function(*args).square().sum())(*leaves), expected)
    assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True, check_backward_ad=False)


@each_op
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])])
def test_opcheck_and_compile(where, name):
    arguments = moved(sample(name), where)
    trained = {key: value.clone().requires_grad_() if is_float(value) else value for key, value in arguments.items()}
    torch.library.opcheck(getattr(torch.ops.pygraphnlp, name).default, (), trained)

    torch.compiler.reset()
    compiled = torch.compile(
        lambda **given: getattr(ops, name)(**given), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for stance, sizes in [("default", (4, 7, 5)), ("fail_on_recompile", (6, 11, 9))]:
        arguments = moved(sample(name, *sizes), where)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(run(compiled, arguments), run(getattr(ops, name), arguments))


@each_op
def test_meta_tensors_and_inference_mode(name):
    arguments = sample(name)
    expected = getattr(ops, name)(**arguments)
    assert getattr(ops, name)(**moved(arguments, "meta")).shape == expected.shape
    with torch.inference_mode():
        assert torch.equal(getattr(torch.ops.pygraphnlp, name)(**arguments), expected)


@each_op
def test_autocast_changes_nothing(device, name):
    arguments = moved(sample(name), device)
    for module in (ops, reference):
        with torch.autocast(device):
            inside = getattr(module, name)(**arguments)
        assert torch.equal(inside, getattr(module, name)(**arguments))


@each_op
def test_any_strides(kernel_device, name):
    arguments = moved(sample(name), kernel_device)
    assert_same_results(name, kernel_device, arguments, {key: scrambled(value) for key, value in arguments.items()})


@each_op
@pytest.mark.parametrize("sizes", [(0, 4, 3), (2, 0, 3), (2, 4, 0), (0, 0, 0)])
def test_empty_dimensions(kernel_device, name, sizes):
    assert_matches_reference(name, kernel_device, **sample(name, *sizes))


@each_op
def test_an_item_does_not_depend_on_its_batch(device, name):
    arguments = moved(sample(name, 9, 40, 20), device)
    batched = ("x", "y", "h", "adj", "mask")
    alone = {key: value[4] if key in batched else value for key, value in arguments.items()}
    assert_near(getattr(ops, name)(**alone), getattr(ops, name)(**arguments)[4], 1e-6)


@each_op
@pytest.mark.parametrize("sizes", [(1, 400, 70), (12, 100, 70)])
def test_the_same_bits_on_every_run_and_thread_count(device, name, sizes):
    arguments, threads = moved(sample(name, *sizes), device), torch.get_num_threads()
    expected = run(getattr(ops, name), arguments)
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            torch.testing.assert_close(run(getattr(ops, name), arguments), expected, rtol=0, atol=0)
    finally:
        torch.set_num_threads(threads)


@each_op
def test_errors_name_the_argument(name):
    arguments = sample(name)
    first = next(iter(arguments))
    for key, value in arguments.items():
        if not isinstance(value, torch.Tensor):
            continue
        wrong = [
            value[0, 0] if name == "cdist" else value[None, None],
            value.to("meta") if key != first else value.long(),
        ]
        if key != first and "mask" not in key and key != "edge_weight" and (name, key) != ("gat_aggregate", "adj"):
            wrong.append(value.double())
        if key != first:
            wrong.append(torch.cat([value, value, value]))
        for replacement in wrong:
            for function in (getattr(ops, name), getattr(torch.ops.pygraphnlp, name)):
                with pytest.raises((TypeError, ValueError), match=rf"\b{key}\b"):
                    function(**arguments | {key: replacement})
        with pytest.raises(TypeError, match=rf"\b{key}\b"):
            getattr(ops, name)(**arguments | {key: value.tolist()})


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("cdist", "p", 3),
        ("minmax_adjacency", "top_k", -1),
        ("topk_sparsify", "k", -1),
        ("topk_sparsify", "k", 1.5),
        ("gcn_aggregate", "activation", "gelu"),
        ("gcn_aggregate_edges", "min_degree", -1.0),
        ("gat_aggregate", "dropout", 1.5),
    ],
)
def test_wrong_options(name, key, value):
    with pytest.raises((TypeError, ValueError), match=rf"^{key}\b"):
        getattr(ops, name)(**sample(name) | {key: value})


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["gcn_aggregate_edges", "gat_aggregate_edges"])
@pytest.mark.parametrize("index", [-1, 5, 2**40])
@pytest.mark.parametrize("row", [0, 1])
def test_a_bad_index_raises(name, row, index):
    arguments = sample(name)
    arguments["edge_index"][row, 3] = index
    with pytest.raises(IndexError, match=f"edge_index holds the .* {index}, but there are 5"):
        getattr(ops, name)(**arguments)


def test_a_device_with_no_kernel_gets_the_reference_and_one_message(monkeypatch):
    real_load = _backends.load
    monkeypatch.setattr(_backends, "loaded", {})
    monkeypatch.setattr(_backends, "_advice_given", set())
    monkeypatch.setattr(_backends, "load", lambda family, _: real_load(family, "mps"))
    with pytest.warns(UserWarning, match="no kernels for mps") as messages:
        for name in NAMES:
            assert_matches_reference(name, "cpu", **sample(name))
    assert len(messages) == 1
