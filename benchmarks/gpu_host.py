"""The host's share of a layer's training step on the GPU path. It needs no GPU: `python -m benchmarks.gpu_host`.

CPU tensors go to the Triton back end, whose launches are counted and skipped. The driver's own time is left out.
"""

import importlib
from collections.abc import Sequence
from functools import partial
from unittest import mock

import torch
from torch import Tensor

from pygraphnlp import nn
from pygraphnlp.kernels._launch import Launcher
from pygraphnlp.ops import _backends

from .case import Call
from .measure import interleaved_times

DEPTH, WIDTH, NODES, EDGES = 3, 16, 64, 600


def _load(family: str, device_type: str) -> _backends.Backend:
    if family == "projection":  # on a GPU that is torch's own
        return _backends.REFERENCE
    return _backends.Backend("Triton, not run", importlib.import_module(f"pygraphnlp.kernels.{family}"))


def _step(layers: Sequence[torch.nn.Module], leaves: list[Tensor], graph: Tensor, upstream: Tensor) -> None:
    x = leaves[0]
    for layer in layers:
        x = layer(x, graph)
    torch.autograd.grad(x, leaves, upstream)


def steps() -> dict[str, Call]:
    matrix, edges = torch.ones(2, NODES // 2, NODES // 2), torch.randint(NODES, (2, EDGES))
    calls: dict[str, Call] = {}
    for name, make in {
        "DenseGCNConv": lambda: nn.DenseGCNConv(WIDTH, WIDTH),
        "DenseGATConv": lambda: nn.DenseGATConv(WIDTH, WIDTH // 4, heads=4),
        "GCNConv": lambda: nn.GCNConv(WIDTH, WIDTH),
        "GCNConv, cached": lambda: nn.GCNConv(WIDTH, WIDTH, cached=True),
        "GATConv": lambda: nn.GATConv(WIDTH, WIDTH // 4, heads=4),
    }.items():
        layers, is_dense = [make() for _ in range(DEPTH)], name.startswith("Dense")
        x = torch.randn((2, NODES // 2, WIDTH) if is_dense else (NODES, WIDTH), requires_grad=True)
        leaves = [x, *torch.nn.ModuleList(layers).parameters()]
        calls[name] = partial(_step, layers, leaves, matrix if is_dense else edges, torch.ones_like(x))
    return calls


def main() -> None:
    torch.set_num_threads(1)
    with mock.patch.multiple(_backends, loaded={}, load=_load):
        calls, launches = steps(), {}
        for name, call in calls.items():
            with mock.patch.object(Launcher, "launch") as launch:
                call()
                launch.reset_mock()
                call()
            launches[name] = launch.call_count // DEPTH
        with mock.patch.object(Launcher, "launch", lambda *_: None):
            times = interleaved_times(calls, "cpu", 3.0)
    for name, seconds in times.items():
        print(f"{name:16}{seconds / DEPTH * 1e6:5.0f} µs and {launches[name]} launches a layer")


if __name__ == "__main__":
    main()
