"""Every differentiable op under the corners of autograd and the dispatcher: right, or a clear error."""

import functools

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from pygraphnlp import nn, ops, reference

from ..support.graphs import moved, random_edges
from .test_graph_contract import NAMES, sample

CRF_NAMES = ["crf_log_likelihood", "crf_marginals"]
each_op = pytest.mark.parametrize("name", NAMES + CRF_NAMES)


def problem(name):
    """The op and its reference as functions of their first argument, and that."""
    if name in CRF_NAMES:
        tags = {"tags": torch.randint(3, (2, 5))} if name == "crf_log_likelihood" else {}
        arguments = {"emissions": torch.randn(2, 5, 3), "transitions": torch.randn(3, 3), **tags}
    else:
        arguments = sample(name)
    arguments = moved(arguments, "cpu", torch.float64)
    first = arguments.pop(next(iter(arguments)))
    return *(functools.partial(getattr(module, name), **arguments) for module in (ops, reference)), first


def gradient(function, x, **options):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x).sin().sum(), x, **options)[0]


def lazy_zero_gradient(function, x):
    return gradient(lambda x: function(x).sgn(), x) + 0


def lazily_negated_gradient(function, x):
    return gradient(lambda x: torch.complex(x.new_ones(()), function(x)).conj().mul(1 + 2j).real, x)


def checkpointed(function, x):
    return gradient(lambda x: checkpoint(function, x, use_reentrant=False), x)


def checkpointed_reentrant(function, x):
    x = x.clone().requires_grad_()
    checkpoint(function, x, use_reentrant=True).sin().sum().backward()
    return x.grad


def per_sample_gradients(function, x):
    return torch.func.vmap(torch.func.grad(lambda x: function(x).sin().sum()))(torch.stack([x, 2 * x]))


def input_that_outlived_a_transform(function, x):
    kept = []
    torch.func.grad(lambda x: kept.append(x * 1) or x.sum())(x)
    return function(kept[0]).detach() + 0


def vectorized_jacobian(function, x):
    return torch.autograd.functional.jacobian(function, x, vectorize=True)


def vmap_over_backward(function, x):
    out = function(x := x.clone().requires_grad_())
    pull_back = torch.func.vmap(lambda grad: torch.autograd.grad(out, x, grad, retain_graph=True)[0])
    return pull_back(torch.stack([out, out.cos()]).detach())


def wrapper_subclass(function, x):
    return gradient(function, TwoTensor(x, 2 * x)).b


def saved_tensor_hooks(function, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        return gradient(function, x)


def dispatch_mode(function, x):
    with FlopCounterMode(display=False):
        return gradient(function, x)


USES = [lazy_zero_gradient, lazily_negated_gradient, checkpointed, checkpointed_reentrant, per_sample_gradients]
USES += [input_that_outlived_a_transform, vectorized_jacobian, vmap_over_backward, wrapper_subclass]
USES += [saved_tensor_hooks, dispatch_mode]


@each_op
@pytest.mark.parametrize("use", USES, ids=lambda use: use.__name__)
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_agrees_with_the_reference(name, use):
    op, formula, x = problem(name)
    torch.testing.assert_close(use(op, x), use(formula, x))


def test_a_lazily_negated_input():
    x = torch.tensor([[1 + 2j]]).conj().imag
    assert ops.topk_sparsify(x, 1).item() == -2


@each_op
def test_a_tangent_on_the_gradient_is_not_dropped(name):
    op, _, x = problem(name)
    out = op(x.requires_grad_())
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.grad(out, x, forward_ad.make_dual(torch.ones_like(out), torch.ones_like(out)))


@pytest.mark.parametrize("name", ["minmax_adjacency", "topk_sparsify", "crf_log_likelihood"])
def test_a_graph_traced_for_inference_refuses_a_backward_pass(name):
    op, _, x = problem(name)
    traced = make_fx(lambda x: op(x))(x)
    with pytest.raises(RuntimeError, match="traced with no gradient"):
        gradient(traced, x)


@pytest.mark.cpu
@pytest.mark.parametrize("name", [name for name in NAMES if name != "topk_sparsify"] + ["crf_log_likelihood"])
def test_an_input_changed_before_the_backward_pass(name):
    op, _, x = problem(name)
    x = x.requires_grad_().clone()
    out = op(x).sum()
    x.data = torch.zeros(x.shape[0], 5000, *x.shape[2:], dtype=x.dtype)
    with pytest.raises(ValueError, match="do not fit together"):
        out.backward(retain_graph=True)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.backward()


@pytest.mark.cpu
@each_op
def test_an_input_whose_memory_was_freed(name):
    op, _, x = problem(name)
    x.untyped_storage().resize_(0)  # as sharded training does between steps
    with pytest.raises(RuntimeError, match="has been freed"):
        op(x)


def test_decoding_to_lists_needs_values():
    with torch.device("meta"), pytest.raises(RuntimeError, match="meta"):
        nn.CRF(3).decode(torch.empty(5, 2, 3))


def test_a_negative_degree_is_still_an_error_under_vmap():
    def aggregate(weight):
        return ops.gcn_aggregate_edges(torch.ones(4, 2), edges, weight, normalize=True)

    edges = random_edges(4, 6)
    with pytest.raises(RuntimeError, match="negative degree"):
        torch.func.vmap(aggregate)(-torch.ones(2, 6))
