"""`GCNConv(cached=True)` on one large graph, against the peer's cached edge list and its cached sparse matrix."""

from collections.abc import Iterator
from functools import partial

import torch
from torch_geometric import nn as pyg
from torch_geometric.utils import to_torch_csr_tensor

from pygraphnlp import nn

from .case import Call, Case, Setting
from .conditions import Condition
from .graphs import forward_and_backward
from .layers import list_edges, random_graphs, sharing_parameters

# Nodes, degree, and the input's and the output's channels.
SHAPES = [
    (3_000, 4, 128, 16),
    (3_000, 100, 64, 64),
    (20_000, 10, 128, 128),
    (30_000, 100, 20, 20),
    (200_000, 3, 32, 32),
]
GPU_SHAPES = [*SHAPES, (200_000, 30, 128, 128)]
# Beyond this many numbers in its messages, the edge-list peer is several times slower than the matrix.
MOST_MESSAGES = 3e7


def _cases(x: torch.Tensor, edge_index: torch.Tensor, width: int, compile_all: bool = False) -> Iterator[Case]:
    (nodes, width_in), ours = x.shape, nn.GCNConv(x.shape[1], width, cached=True).to(x.device, x.dtype)
    # A matrix would add to a listed loop's weight, and merge duplicates.
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    keys = (edge_index[0] * nodes + edge_index[1]).unique()
    edge_index, edges = torch.stack([keys // nodes, keys % nodes]), len(keys)

    def peer(graph: torch.Tensor) -> Call:
        return partial(sharing_parameters(pyg.GCNConv(width_in, width, cached=True), ours), x, graph)

    peers = {"PyG edge list": peer(edge_index)} if x.is_cuda or edges * width <= MOST_MESSAGES else {}
    if x.dtype is torch.float32 and not compile_all:
        peers["PyG CSR"] = peer(to_torch_csr_tensor(edge_index.flip(0), size=nodes))
    projection, aggregation = 2 * nodes * width_in * width, 2 * (edges + nodes) * width
    moved = x.itemsize * nodes * (width_in + width) + 8 * (edges + nodes)
    shape = f"N={nodes} E={edges} in={width_in} C={width}"
    forward = Case("GCN cached", shape, partial(ours, x, edge_index), peers, projection + aggregation, moved)
    for call in (forward.ours, *peers.values()):
        call()  # which fills its cache
    return forward_and_backward(forward, [x, *ours.parameters()], 2 * projection + aggregation, compile_all)


def cases(setting: Setting) -> Iterator[Case]:
    for nodes, degree, width_in, width in GPU_SHAPES if setting.on_gpu else SHAPES:
        x = torch.randn(nodes, width_in, device=setting.device, requires_grad=True)
        yield from _cases(x, torch.randint(nodes, (2, nodes * degree), device=setting.device), width)


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    mask = condition.mask()
    edge_index = list_edges(random_graphs(mask, condition.degree), mask)[1]
    x = condition.lay_out(condition.features().detach().flatten(0, 1)).requires_grad_()
    return _cases(x, edge_index, condition.width, condition.compiled)
