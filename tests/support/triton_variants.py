"""Finds the compilations that calls of the ops would make on a GPU, and makes them without one.

Run as `python -m tests.support.triton_variants 90 float32 32 all`: a process that has interpreted cannot compile.
"""

import contextlib
import importlib
import json
import pkgutil
import sys
from unittest import mock

import torch
from triton.backends.compiler import GPUTarget

from pygraphnlp import kernels, ops
from pygraphnlp.kernels import _launch
from pygraphnlp.kernels._launch import Launcher
from pygraphnlp.nn.gat import GATConv
from pygraphnlp.nn.gcn import GCNConv
from pygraphnlp.ops import _backends


def label(launcher):
    return f"{launcher.function.fn.__module__.rpartition('.')[2]}.{launcher.name}"


def all_launchers():
    modules = [
        importlib.import_module(f"{kernels.__name__}.{module.name}")
        for module in pkgutil.iter_modules(kernels.__path__)
    ]
    return {value for module in modules for value in vars(module).values() if isinstance(value, Launcher)}


@contextlib.contextmanager
def recorded_variants():
    """Sends CPU tensors to the launchers, which only note each kernel's variant. Results are junk."""
    variants = {}

    def load(family, device_type):
        return _backends.Backend("Triton, not run", importlib.import_module(f"{kernels.__name__}.{family}"))

    def record(launcher, variant, programs, first, args):
        variants[launcher, variant] = None

    with mock.patch.multiple(_backends, loaded={}, load=load), mock.patch.object(Launcher, "launch", record):
        yield variants


def train_each_op(batch, nodes, edges, heads, channels, dtype):
    def leaf(*shape):
        return torch.empty(shape, dtype=dtype, requires_grad=True)

    h, adj, att = leaf(batch, nodes, heads, channels), leaf(batch, nodes, nodes), leaf(heads, channels)
    x, edge_index = leaf(batch, nodes, heads * channels), torch.zeros(2, edges, dtype=torch.int64)
    layer = {"bias": leaf(heads * channels), "self_loop": 1.0, "normalize": True}
    for out in (
        ops.minmax_adjacency(x, p=1, top_k=3),
        ops.minmax_adjacency(x, p=2),
        ops.topk_sparsify(adj, 3),
        ops.gcn_aggregate(x, adj, **layer),
        ops.gcn_aggregate_edges(x, edge_index, leaf(edges), **layer, keep_loops=True),
        ops.gat_aggregate(h, adj, att, att),
        ops.gat_aggregate_edges(h, edge_index, att, att),
    ):
        out.backward(torch.empty_like(out))


def train_small_layers(dtype):
    x, edge_index = torch.empty(9, 64, dtype=dtype, requires_grad=True), torch.zeros(2, 9, dtype=torch.int64)
    for layer in (GCNConv(64, 64), GATConv(64, 64, heads=4)):
        out = layer.to(dtype)(x, edge_index)
        out.backward(torch.empty_like(out))


def largest_variants(dtype):
    """Every kernel, with its largest tiles."""
    with recorded_variants() as variants:
        train_each_op(32, 512, 100_000, 4, 64, dtype)
        ops.gcn_aggregate_edges(torch.empty(9, 256, dtype=dtype), torch.zeros(2, 9, dtype=torch.int64))
        points = torch.empty(9000, 32, dtype=dtype, requires_grad=True)
        ops.knn_graph(points, 3, cosine=True)
        ops.cdist(points[:9], cosine=True).sum().backward()
        train_small_layers(dtype)
    return list(variants)


def measure(architecture, dtype, offset_bits, products_only=False):
    """The most shared memory, in bytes, and tensor memory, in columns, that each kernel needs."""
    target = GPUTarget("cuda", architecture, 32)
    with mock.patch.object(_launch, "NARROW_BELOW", 0 if offset_bits == 64 else _launch.NARROW_BELOW):
        variants = largest_variants(dtype)
    needs = {}
    for launcher, variant in variants:
        # Only the kernels with products are pipelined, and only they come near a limit.
        if products_only and "STAGES" not in launcher.function.arg_names:
            continue
        compiled = launcher.compile(variant, target).metadata
        shared, columns = needs.get(label(launcher), (0, 0))
        needs[label(launcher)] = max(shared, compiled.shared), max(columns, compiled.tmem_size or 0)
    return needs


if __name__ == "__main__":
    architecture, dtype, offset_bits, kernels_wanted = sys.argv[1:]
    print(json.dumps(measure(int(architecture), getattr(torch, dtype), int(offset_bits), kernels_wanted == "products")))
