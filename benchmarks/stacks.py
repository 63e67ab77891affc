"""Training steps through a stack of graph layers, on batches whose shapes change at every step.

A call is ten steps, each a forward and a backward pass. With small batches the host sets their speed.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, functional

from . import gat, gcn
from .case import Call, Case, Setting, assert_agree
from .graphs import compile_apart
from .layers import DEGREE, Layers, MakeLayer, random_graphs, sentence_graphs, sharing_parameters

STEPS = 10
Batch = tuple[Tensor, ...]  # x, and then the graph


@dataclasses.dataclass(frozen=True)
class Size:
    name: str
    depth: int
    width: int
    graphs: int  # in a dense batch
    nodes: int  # of the largest of those
    sentences: int  # in an edge list


TINY = Size("5 tiny layers", 5, 16, 2, 12, 1)
SMALL = Size("3 layers, small batches", 3, 256, 8, 48, 32)
LARGE = Size("3 layers, large batches", 3, 256, 32, 128, 256)


class Stack(Module):
    def __init__(self, layers: Sequence[Module], activation: Callable[[Tensor], Tensor] | None) -> None:
        super().__init__()
        self.layers, self.activation = torch.nn.ModuleList(layers), activation

    def forward(self, x: Tensor, *graph: Tensor) -> Tensor:
        for position, layer in enumerate(self.layers):
            x = layer(self.activation(x) if position and self.activation else x, *graph)
        return x


class _Nothing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return torch.empty_like(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class EmptyLayer(Module):
    """What Python and autograd cost any layer."""

    def forward(self, x: Tensor, *graph: Tensor) -> Tensor:
        return _Nothing.apply(x)


def _training(stack: Any, parameters: list[Tensor], batches: Sequence[Batch], upstream: Sequence[Tensor]) -> Call:
    def steps() -> tuple[Tensor, ...]:
        for batch, grad in zip(batches, upstream, strict=True):
            out = stack(*batch)
            gradients = torch.autograd.grad(out, [batch[0], *parameters], grad)
        return out, *gradients

    return steps


def _in_cuda_graphs(stack: Module) -> Callable[..., Tensor]:
    fast = compile_apart(stack, dynamic=False, mode="reduce-overhead")

    def step(*batch: Tensor) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return fast(*batch)

    return step


def _dense_batches(size: Size, device: str) -> tuple[list[Batch], list[Batch]]:
    """As they come, and padded to one bucket."""
    batches: list[Batch] = []
    padded: list[Batch] = []
    for step in range(STEPS):
        lengths = torch.randint(size.nodes // 3, size.nodes - step % (size.nodes // 2), (size.graphs,), device=device)
        mask = torch.arange(size.nodes, device=device) < lengths[:, None]
        x, adj = torch.randn(*mask.shape, size.width, device=device), random_graphs(mask, DEGREE)
        nodes = size.nodes - 1 - step % (size.nodes // 2)
        batches.append((x[:, :nodes].clone(), adj[:, :nodes, :nodes].clone(), mask[:, :nodes].clone()))
        padded.append((x, adj, mask))
    return batches, padded


def _listed_batches(size: Size, setting: Setting) -> tuple[list[Batch], list[Batch]]:
    """Padding edges join padding nodes, evenly."""
    graphs = [sentence_graphs(setting, size.sentences, 7 * step) for step in range(STEPS)]
    batches = [(torch.randn(nodes, size.width), edges) for nodes, edges in graphs]
    most_nodes = max(nodes for nodes, _ in graphs) * 9 // 8 + 2
    most_edges = max(edges.shape[1] for _, edges in graphs)
    padded = []
    for x, edges in batches:
        ring = torch.arange(most_edges - edges.shape[1])
        spare = len(x) + torch.stack([ring, ring + 1]) % (most_nodes - len(x))
        padded.append((functional.pad(x, (0, 0, 0, most_nodes - len(x))), torch.cat([edges, spare], 1)))
    return [[tuple(each.to(setting.device) for each in batch) for batch in form] for form in (batches, padded)]  # type: ignore[return-value]


def _with_loops(batch: Batch) -> Batch:
    x, edges = batch
    return x, torch.cat([edges, torch.arange(len(x), device=x.device).expand(2, -1)], 1)


def _agree_despite_kinks(ours: Any, theirs: Any) -> None:
    """Rounding may put a few numbers on the other side of a ReLU's kink, which moves the gradients."""
    assert_agree(ours[0], theirs[0])
    assert_agree(ours[1:3], theirs[1:3], 2e-2)


def _cases(name: str, make: MakeLayer, make_peer: MakeLayer, size: Size, setting: Setting) -> Iterator[Case]:
    is_dense, activation = "dense" in name, None if size is TINY else torch.relu
    batches, padded = _dense_batches(size, setting.device) if is_dense else _listed_batches(size, setting)
    for x, *_ in batches + padded:
        x.requires_grad_()
    layers = [make(size.width, size.width).to(setting.device) for _ in range(size.depth)]
    ours = Stack(layers, activation)
    peer = Stack([sharing_parameters(make_peer(size.width, size.width), layer) for layer in layers], activation)
    # Adding self-loops makes the peer wait for the GPU, and breaks its compiled graph. An expert adds them beforehand.
    quick_peer, for_peer = peer, lambda batches: batches
    if not is_dense:
        quick_peer = Stack([copy.copy(layer) for layer in peer.layers], activation)
        for layer in quick_peer.layers:
            layer.add_self_loops = False  # type: ignore[assignment]
        for_peer = lambda batches: list(map(_with_loops, batches))  # noqa: E731

    def training(stack: Any, batches: list[Batch], parameters: bool = True) -> Call:
        generator = torch.Generator(setting.device).manual_seed(0)
        upstream = [torch.empty_like(x).normal_(generator=generator) for x, *_ in batches]
        return _training(stack, list(ours.parameters()) if parameters else [], batches, upstream)

    peers = {"PyG": training(peer, batches)}
    if not is_dense:
        peers["PyG, given its loops"] = training(quick_peer, for_peer(batches))
    if setting.compile and setting.on_gpu:
        peers["PyG, compiled"] = training(compile_apart(quick_peer, dynamic=True), for_peer(batches))
    rows = sum(x.numel() for x, *_ in batches) * size.depth
    costs = 6 * rows * size.width, 4 * 5 * rows
    floors = {"empty Function": training(Stack([EmptyLayer()] * size.depth, activation), batches, parameters=False)}
    work = f"{name}, training"
    yield Case(work, size.name, training(ours, batches), peers, *costs, _agree_despite_kinks, floors=floors)
    if setting.compile and setting.on_gpu:
        peers = {"PyG, reduce-overhead": training(_in_cuda_graphs(quick_peer), for_peer(padded))}
        graphed = training(_in_cuda_graphs(ours), padded)

        def kept() -> list[Tensor]:
            return [tensor.clone() for tensor in graphed()[:3]]  # the next replay would overwrite them

        yield Case(f"{work} in CUDA graphs", size.name, kept, peers, *costs, _agree_despite_kinks)


def cases(setting: Setting) -> Iterator[Case]:
    layers: Layers
    for layers in (gcn.LAYERS, gat.LAYERS):
        for size in (SMALL, LARGE) if setting.on_gpu else (TINY, SMALL):
            yield from _cases(f"{layers.name} dense stack", layers.dense, layers.peer_dense, size, setting)
            yield from _cases(f"{layers.name} edge-list stack", layers.edge_list, layers.peer_edge_list, size, setting)
