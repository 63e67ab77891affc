"""A torch that lacks one of the private names that we use."""

import importlib.util
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from pygraphnlp.ops import _torch

ROOT = Path(__file__).parents[2]
# torch needs most of them itself, so they are hidden from us alone.
HIDE = """
import pkgutil, sys, torch
resolve_name = pkgutil.resolve_name
pkgutil.resolve_name = lambda name: resolve_name(name + "_gone" * name.startswith("torch"))
"""


def without(name):
    resolve_name = pkgutil.resolve_name
    module = importlib.util.module_from_spec(_torch.__spec__)
    with mock.patch("pkgutil.resolve_name", lambda wanted: resolve_name(wanted + "_gone" * (wanted == name))):
        _torch.__spec__.loader.exec_module(module)
    return module


@pytest.mark.parametrize("name", _torch.private_names)
def test_each_name_has_a_stand_in(name):
    found, x = without(name), torch.arange(3.0, requires_grad=True)
    seen = []

    def look(x):
        seen.append((found.in_torch_func(), found.has_storage(x)))
        return x

    look(x), torch.func.vmap(look)(x)
    assert seen == [(False, True), (True, False)]
    assert not found.in_forward_mode()
    with forward_ad.dual_level():
        assert found.in_forward_mode()
    with torch.profiler.profile():
        assert found.is_profiling()
    with FlopCounterMode(display=False):
        assert found.has_dispatch_mode()
    assert found.is_lazy(torch.autograd.grad(x.sgn().sum(), x)[0]) and not found.is_lazy(x * 1)
    assert found.vector_jacobian_product(torch.square, [x], torch.ones(3))[0].tolist() == [0, 2, 4]
    with pytest.raises(RuntimeError, match="it is not so"):
        found.assert_async(torch.tensor(False), "it is not so")
    assert found.matmul_precision() == torch.backends.cuda.matmul.fp32_precision
    layer = torch.nn.Sequential(torch.nn.Linear(2, 2))
    layer.register_forward_hook(print)
    assert found.has_hooks(layer)
    assert found.parameter(found.submodule(layer, "0"), "weight") is layer[0].weight


def test_ops_and_layers_work_with_none_of_them():
    script = """
from pygraphnlp import nn, ops, reference
from pygraphnlp.rouge import RougeScorer

assert RougeScorer(["rouge1"]).score("a b", "a c")["rouge1"].fmeasure == 0.5
x, adj, layer = torch.randn(2, 5, 4, requires_grad=True), torch.rand(2, 5, 5), nn.DenseGCNConv(4, 3)
formula = lambda x: reference.gcn_aggregate(x @ layer.lin.weight.T, adj, None, layer.bias, 1.0, True, 1.0)
expected = torch.autograd.grad(formula(x).sin().sum(), x)[0]
torch.testing.assert_close(torch.autograd.grad(layer(x, adj).sin().sum(), x)[0], expected)
torch.testing.assert_close(torch.func.grad(lambda x: layer(x, adj).sin().sum())(x), expected)
scores = x, torch.randn(4, 4)
ours, theirs = (torch.autograd.grad(module.crf_marginals(*scores).sin().sum(), x) for module in (ops, reference))
torch.testing.assert_close(ours, theirs)
"""
    subprocess.run([sys.executable, "-c", HIDE + script], cwd=ROOT, check=True)


def test_no_other_module_names_one():
    private = re.compile(r"\b(torch|forward_ad|profiler)(\.\w+)*\._[A-Za-z]|\._(forward|backward)_\w*hooks|\._schema")
    sources = [*(ROOT / "pygraphnlp").rglob("*.py"), *(ROOT / "kernels").rglob("*.py")]
    assert [path.name for path in sources if private.search(path.read_text())] == ["_torch.py"]
