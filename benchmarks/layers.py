"""Cases for a pair of graph layers, dense and edge-list, against all of PyTorch Geometric's forms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import Module

from .case import Call, Case, Setting
from .graphs import compiled, forward_and_backward, passage_mask

DEGREE = 8
DENSE_SHAPES = [(8, 48, 768), (32, 128, 256), (4, 512, 256)]  # batch, nodes, input width
GPU_DENSE_SHAPES = [*DENSE_SHAPES, (256, 512, 256)]


@dataclass(frozen=True)
class Layers:
    """Each makes a layer from its input and output widths."""

    name: str
    dense: Callable[[int, int], Module]
    edge_list: Callable[[int, int], Module]
    peer_dense: Callable[[int, int], Module]
    peer_edge_list: Callable[[int, int], Module]
    # More peers on a GPU, from our dense layer, x and adj.
    gpu_peers: Callable[[Module, Tensor, Tensor], dict[str, Call]] = lambda layer, x, adj: {}


def _sharing_parameters(peer: Module, ours: Module) -> Module:
    """Both then differentiate the same tensors. The dense layers take attention vectors in either shape."""
    for name, parameter in ours.named_parameters():
        owner, _, attribute = name.rpartition(".")
        parameter.data = parameter.data.view_as(peer.get_parameter(name))
        setattr(peer.get_submodule(owner), attribute, parameter)
    return peer


def _random_graphs(mask: Tensor) -> Tensor:
    """Each real node hears from DEGREE other real nodes."""
    allowed = mask[:, :, None] & mask[:, None, :] & ~torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)
    draws = torch.rand(allowed.shape, device=mask.device) * allowed
    chosen = draws.topk(min(DEGREE, mask.shape[1])).indices
    return torch.zeros_like(draws).scatter(-1, chosen, 1.0) * allowed


def _both_passes(
    work: str,
    shape: str,
    layer: Module,
    x: Tensor,
    graph: tuple[Tensor, ...],
    peers: dict[str, Call],
    edges: int,
) -> Iterator[Case]:
    width_in, width = x.shape[-1], layer.get_parameter("bias").numel()
    rows = int(graph[1].sum()) if len(graph) > 1 else x.numel() // width_in
    projection, aggregation = 2 * rows * width_in * width, 2 * (edges + rows) * width
    moved = 4 * (rows * (width_in + width) + width_in * width) + graph[0].nbytes
    forward = Case(work, shape, partial(layer, x, *graph), peers, projection + aggregation, moved)
    yield from forward_and_backward(forward, [x, *layer.parameters()], 2 * projection + aggregation)


def _dense_cases(layers: Layers, setting: Setting, mask: Tensor, width_in: int) -> Iterator[Case]:
    (batch, nodes), padded = mask.shape, not mask.all()
    x = torch.randn(batch, nodes, width_in, device=setting.device, requires_grad=True)
    adj = _random_graphs(mask)
    graph = (adj, mask) if padded else (adj,)
    ours = layers.dense(width_in, 256).to(setting.device)
    dense = _sharing_parameters(layers.peer_dense(width_in, 256), ours)
    listed = _sharing_parameters(layers.peer_edge_list(width_in, 256), ours)

    # The edge-list peer is handed its list, and works on the real nodes alone.
    real = mask.flatten().nonzero().flatten()
    graphs, targets, sources = adj.nonzero().T
    edge_index = torch.searchsorted(real, graphs * nodes + torch.stack([sources, targets]))

    def through_edge_list() -> Tensor:
        rows = x.flatten(0, 1)
        if not padded:
            return listed(rows, edge_index).view(batch, nodes, -1)
        out = listed(rows.index_select(0, real), edge_index)
        return out.new_zeros(batch * nodes, 256).index_copy_(0, real, out).view(batch, nodes, -1)

    peers: dict[str, Call] = {"PyG dense": partial(dense, x, *graph), "PyG edge list": through_edge_list}
    if setting.compile:
        peers["PyG dense, compiled"] = compiled(dense, x, *graph)
        if setting.on_gpu and not padded:
            peers |= layers.gpu_peers(ours, x, adj)
    shape = f"B={batch} N={nodes} in={width_in}"
    yield from _both_passes(f"{layers.name} layer", shape, ours, x, graph, peers, edge_index.shape[1])


def _sentence_graphs(setting: Setting, count: int) -> tuple[int, Tensor]:
    """A random tree over each sentence's words, with edges both ways, all in one list."""
    sentences = [sentence for document in setting.documents for sentence in document.review + document.rebuttal]
    lengths = torch.tensor([max(1, len(sentence.split())) for sentence in sentences[:count]])
    starts = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
    words = torch.arange(len(starts))
    arcs = torch.stack([starts + (torch.rand(len(words)) * (words - starts)).long(), words])[:, words > starts]
    return len(words), torch.cat([arcs, arcs.flip(0)], dim=1)


def _edge_list_cases(layers: Layers, setting: Setting, nodes: int, edges: Tensor, width: int) -> Iterator[Case]:
    x, edge_index = (
        torch.randn(nodes, width, device=setting.device, requires_grad=True),
        edges.to(setting.device),
    )
    ours = layers.edge_list(width, width).to(setting.device)
    peer = _sharing_parameters(layers.peer_edge_list(width, width), ours)
    peers: dict[str, Call] = {"PyG edge list": partial(peer, x, edge_index)}
    if setting.on_gpu and setting.compile:
        peers["PyG edge list, compiled"] = compiled(peer, x, edge_index)
    shape = f"N={nodes} E={edges.shape[1]} C={width}"
    yield from _both_passes(f"{layers.name} edge list", shape, ours, x, (edge_index,), peers, edges.shape[1])


def layer_cases(layers: Layers, setting: Setting) -> Iterator[Case]:
    if setting.from_corpus:
        for batch in (1, 8, 32):
            yield from _dense_cases(layers, setting, passage_mask(setting, batch), 384)
    else:
        for batch, nodes, width_in in GPU_DENSE_SHAPES if setting.on_gpu else DENSE_SHAPES:
            mask = torch.ones(batch, nodes, dtype=torch.bool, device=setting.device)
            yield from _dense_cases(layers, setting, mask, width_in)
    for count in (32, 256):
        yield from _edge_list_cases(layers, setting, *_sentence_graphs(setting, count), 256)
    if not setting.from_corpus:
        yield from _edge_list_cases(layers, setting, 100_000, torch.randint(100_000, (2, 1_000_000)), 64)
