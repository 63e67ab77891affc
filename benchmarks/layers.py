"""Cases for a pair of graph layers, dense and edge-list, against all of PyTorch Geometric's forms."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import Module

from .case import Call, Case, Setting
from .conditions import Condition
from .graphs import compiled, forward_and_backward, passage_mask

DEGREE = 8
DENSE_WIDTH = 256
DENSE_SHAPES = [(8, 48, 768), (32, 128, 256), (4, 512, 256)]  # batch, nodes, input width
GPU_DENSE_SHAPES = [*DENSE_SHAPES, (256, 512, 256)]

MakeLayer = Callable[[int, int], Module]  # from its input and output widths


@dataclasses.dataclass(frozen=True)
class Layers:
    name: str
    dense: MakeLayer
    edge_list: MakeLayer
    peer_dense: MakeLayer
    peer_edge_list: MakeLayer
    # More peers on a GPU, from our dense layer, x and adj.
    gpu_peers: Callable[[Module, Tensor, Tensor], dict[str, Call]] = lambda layer, x, adj: {}


def sharing_parameters(peer: Module, ours: Module) -> Module:
    """Both then differentiate the same tensors. The dense layers take attention vectors in either shape."""
    for name, parameter in ours.named_parameters():
        owner, _, attribute = name.rpartition(".")
        parameter.data = parameter.data.view_as(peer.get_parameter(name))
        setattr(peer.get_submodule(owner), attribute, parameter)
    return peer


def random_graphs(mask: Tensor, degree: float) -> Tensor:
    """Each real node hears from `degree` other real nodes, or from one with that chance."""
    allowed = mask[:, :, None] & mask[:, None, :] & ~torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)
    draws = torch.rand(allowed.shape, device=mask.device) * allowed
    chosen = draws.topk(min(math.ceil(degree), mask.shape[1])).indices
    if degree < 1:
        allowed &= torch.rand_like(draws) < degree
    return torch.zeros_like(draws).scatter(-1, chosen, 1.0) * allowed


def list_edges(adj: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The real nodes' places in the batch, and the edges among those nodes."""
    real = mask.flatten().nonzero().flatten()
    graphs, targets, sources = adj.nonzero().T
    return real, torch.searchsorted(real, graphs * mask.shape[1] + torch.stack([sources, targets]))


def _make(make_layer: MakeLayer, x: Tensor, width: int | None) -> Module:
    """With no width, the layer has no projection: what is left is the op."""
    layer = make_layer(x.shape[-1], width or x.shape[-1]).to(x.device, x.dtype)
    if width is None:
        layer.lin = torch.nn.Identity()
    return layer


def _both_passes(
    work: str,
    shape: str,
    layer: Module,
    x: Tensor,
    graph: tuple[Tensor, ...],
    peers: dict[str, Call],
    edges: int,
    compile_all: bool,
) -> Iterator[Case]:
    width_in, width = x.shape[-1], layer.get_parameter("bias").numel()
    rows = int(graph[1].sum()) if len(graph) > 1 else x.numel() // width_in
    weights = sum(parameter.numel() for parameter in layer.get_submodule("lin").parameters())
    projection, aggregation = 2 * rows * weights, 2 * (edges + rows) * width
    moved = x.itemsize * (rows * (width_in + width) + weights) + graph[0].nbytes
    forward = Case(work, shape, partial(layer, x, *graph), peers, projection + aggregation, moved)
    return forward_and_backward(forward, [x, *layer.parameters()], 2 * projection + aggregation, compile_all)


def _dense_cases(
    layers: Layers, setting: Setting, x: Tensor, adj: Tensor, mask: Tensor, width: int | None, compile_all: bool = False
) -> Iterator[Case]:
    (batch, nodes, width_in), padded = x.shape, not mask.all()
    graph = (adj, mask) if padded else (adj,)
    ours = _make(layers.dense, x, width)
    dense = sharing_parameters(_make(layers.peer_dense, x, width), ours)
    listed = sharing_parameters(_make(layers.peer_edge_list, x, width), ours)
    # The edge-list peer is handed its list, and works on the real nodes alone.
    real, edge_index = list_edges(adj, mask)

    def through_edge_list() -> Tensor:
        rows = x.flatten(0, 1)
        if not padded:
            return listed(rows, edge_index).view(batch, nodes, -1)
        out = listed(rows.index_select(0, real), edge_index)
        return out.new_zeros(batch * nodes, out.shape[1]).index_copy_(0, real, out).view(batch, nodes, -1)

    peers: dict[str, Call] = {"PyG dense": partial(dense, x, *graph), "PyG edge list": through_edge_list}
    if setting.compile:
        peers["PyG dense, compiled"] = compiled(dense, x, *graph)
        if setting.on_gpu and not padded:
            peers |= layers.gpu_peers(ours, x, adj)
    work, shape = f"{layers.name} {'layer' if width else 'op'}", f"B={batch} N={nodes} in={width_in}"
    return _both_passes(work, shape, ours, x, graph, peers, edge_index.shape[1], compile_all)


def sentence_graphs(setting: Setting, count: int, first: int = 0) -> tuple[int, Tensor]:
    """A random tree over each sentence's words, with edges both ways, all in one list."""
    sentences = [sentence for document in setting.documents for sentence in document.review + document.rebuttal]
    lengths = torch.tensor([max(1, len(sentence.split())) for sentence in sentences[first : first + count]])
    starts = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
    words = torch.arange(len(starts))
    arcs = torch.stack([starts + (torch.rand(len(words)) * (words - starts)).long(), words])[:, words > starts]
    return len(words), torch.cat([arcs, arcs.flip(0)], dim=1)


def _edge_list_cases(
    layers: Layers, setting: Setting, x: Tensor, edge_index: Tensor, width: int | None, compile_all: bool = False
) -> Iterator[Case]:
    ours = _make(layers.edge_list, x, width)
    peer = sharing_parameters(_make(layers.peer_edge_list, x, width), ours)
    peers: dict[str, Call] = {"PyG edge list": partial(peer, x, edge_index)}
    if setting.on_gpu and setting.compile:
        peers["PyG edge list, compiled"] = compiled(peer, x, edge_index)
    work, edges = f"{layers.name} edge list" + " op" * (width is None), edge_index.shape[1]
    return _both_passes(work, f"N={len(x)} E={edges} C={x.shape[1]}", ours, x, (edge_index,), peers, edges, compile_all)


def layer_cases(layers: Layers, setting: Setting) -> Iterator[Case]:
    def features(*shape: int) -> Tensor:
        return torch.randn(shape, device=setting.device, requires_grad=True)

    if setting.from_corpus:
        inputs = [(passage_mask(setting, batch), 384) for batch in (1, 8, 32)]
    else:
        shapes = GPU_DENSE_SHAPES if setting.on_gpu else DENSE_SHAPES
        inputs = [(torch.ones(shape[:2], dtype=torch.bool, device=setting.device), shape[2]) for shape in shapes]
    for mask, width_in in inputs:
        x = features(*mask.shape, width_in)
        yield from _dense_cases(layers, setting, x, random_graphs(mask, DEGREE), mask, DENSE_WIDTH)

    lists = [(*sentence_graphs(setting, count), 256) for count in (32, 256)]
    if not setting.from_corpus:
        lists.append((100_000, torch.randint(100_000, (2, 1_000_000)), 64))
    for nodes, edges, width in lists:
        yield from _edge_list_cases(layers, setting, features(nodes, width), edges.to(setting.device), width)


def half_full_cases(layers: Layers, setting: Setting, shape: tuple[int, int, int]) -> Iterator[Case]:
    """Where the dense peers are at their best: in bfloat16, with too many edges for a list."""
    batch, nodes, width_in = shape
    x = torch.randn(shape, device=setting.device, dtype=torch.bfloat16, requires_grad=True)
    adj = torch.randn(batch, nodes, nodes, device=x.device, dtype=x.dtype).relu_()
    ours = _make(layers.dense, x, DENSE_WIDTH)
    dense = sharing_parameters(_make(layers.peer_dense, x, DENSE_WIDTH), ours)
    peers: dict[str, Call] = {"PyG dense": partial(dense, x, adj)}
    if setting.compile:
        peers["PyG dense, compiled"] = compiled(dense, x, adj)
    work, size = f"{layers.name} layer, half full, bfloat16", f"B={batch} N={nodes} in={width_in}"
    return _both_passes(work, size, ours, x, (adj,), peers, adj.numel() // 2, False)


def wide_layer_cases(layers: Layers, condition: Condition, setting: Setting) -> Iterator[Case]:
    x, mask = condition.features(), condition.mask()
    adj = condition.lay_out(random_graphs(mask, condition.degree).to(condition.dtype))
    for width in (condition.width, None):
        yield from _dense_cases(layers, setting, x, adj, mask, width, condition.compiled)
    rows = condition.lay_out(x.detach().flatten(0, 1)).requires_grad_()
    edge_index = condition.lay_out(list_edges(adj, mask)[1])
    for width in () if condition.padded else (condition.width, None):
        yield from _edge_list_cases(layers, setting, rows, edge_index, width, condition.compiled)
