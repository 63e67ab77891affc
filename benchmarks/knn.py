"""Nearest-neighbour graphs against torch's distances or products followed by topk, and against faiss."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pygraphnlp import ops

from .adjacency import METRICS, min_max, torch_distances
from .case import Call, Case, Setting, assert_agree
from .conditions import Condition
from .graphs import forward_and_backward

# The metric, and then N, D and k.
SHAPES = [("L2", 5000, 32, 5), ("L2", 5000, 768, 50), ("L2", 12000, 128, 20), ("L2", 20000, 384, 10)]
SHAPES += [("cosine", 8000, 384, 10), ("L1", 5000, 128, 10)]
GPU_SHAPES = [("L2", 5000, 384, 10), ("L2", 20000, 128, 50), ("L2", 50000, 384, 10), ("cosine", 50000, 384, 10)]
GPU_SHAPES += [("L1", 10000, 128, 10)]
# The pairs in one of a peer's chunks: the fastest of the sizes that were tried on the CPU, and 1 GB on a GPU.
CHUNK_PAIRS = {"cpu": 1 << 22, "cuda": 1 << 28}


def embeddings(count: int, width: int, device: str) -> Tensor:
    """Like sentences' vectors, they lie around topics, off the origin, and vary more in some directions."""
    topics = torch.randn(50, width, device=device)[torch.randint(50, (count,), device=device)]
    spread = torch.linspace(1, 16, width, device=device).rsqrt()
    return (topics / 2 + torch.randn(count, width, device=device)) * spread + 0.2


def _chunks(x: Tensor) -> tuple[Tensor, ...]:
    return x.split(max(1, CHUNK_PAIRS[x.device.type] // x.shape[:-1].numel()), -2)


def _ranking_scores(x: Tensor, metric: str) -> Iterator[Tensor]:
    """Chunks of rows that are in the distances' order, from one product."""
    x = normalize(x, dim=-1) if metric == "cosine" else x
    product, squares = torch.addmm if x.ndim == 2 else torch.baddbmm, x.square().sum(-1).unsqueeze(-2)
    return (product(squares, rows, x.mT, alpha=-2) for rows in _chunks(x))


def _edge_index(found: Tensor) -> Tensor:
    """From each point's k + 1 nearest, of which the first is itself. Sources stay numbered within their graph."""
    sources = found[..., 1:].flatten(0, -2)
    targets = torch.arange(len(sources), device=found.device).unsqueeze(1).expand_as(sources)
    return torch.stack([sources, targets]).flatten(1)


def by_cdist(x: Tensor, k: int, metric: str) -> Tensor:
    found = [torch_distances(rows, x, metric).topk(k + 1, largest=False).indices for rows in _chunks(x)]
    return _edge_index(torch.cat(found, -2))


def by_addmm(x: Tensor, k: int, metric: str) -> Tensor:
    found = [scores.topk(k + 1, largest=False).indices for scores in _ranking_scores(x, metric)]
    return _edge_index(torch.cat(found, -2))


def by_faiss(x: Tensor, k: int, metric: str) -> Tensor:
    import faiss

    kind = {"L1": faiss.METRIC_L1, "L2": faiss.METRIC_L2, "cosine": faiss.METRIC_INNER_PRODUCT}[metric]
    graphs = (normalize(x, dim=-1) if metric == "cosine" else x).reshape(-1, *x.shape[-2:]).numpy()
    return _edge_index(torch.stack([torch.from_numpy(faiss.knn(each, each, k + 1, kind)[1]) for each in graphs]))


def _mostly_the_same(edge_index: Tensor, theirs: Tensor, nodes: int, k: int) -> None:
    """The peers round, so near ties fall either way."""
    theirs = theirs[0].view(-1, k)
    shared = ((edge_index[0] % nodes).view(theirs.shape)[:, :, None] == theirs[:, None]).any(-1)
    if shared.sum() < 0.995 * shared.numel():
        raise AssertionError(f"only {shared.float().mean():.1%} of the neighbours are the same")


def _graph_case(x: Tensor, k: int, metric: str) -> Case:
    """For one graph, `[N,D]`, or several of one size."""
    *graphs, nodes, width = x.shape
    batch = torch.arange(x.shape[:-1].numel(), device=x.device) // nodes if graphs else None
    wide = x.float() if x.dtype is torch.bfloat16 else x  # in which the peers' neighbours would be wrong
    peers: dict[str, Call] = {"cdist + topk": lambda: by_cdist(x.to(wide.dtype), k, metric)}
    if metric != "L1":
        peers["addmm + topk"] = lambda: by_addmm(x.to(wide.dtype), k, metric)
    if x.is_cpu and wide.dtype is torch.float32:
        peers["faiss"] = lambda: by_faiss(x.float(), k, metric)
    return Case(
        f"{metric} knn_graph",
        f"{f'B={graphs[0]} ' if graphs else ''}N={nodes} D={width} k={k}",
        partial(ops.knn_graph, x.flatten(0, -2), k, batch, **METRICS[metric]),
        peers,
        flops=0,  # the screen is not in float32, so that ceiling is none for it
        bytes=x.nbytes + 16 * k * x.shape[:-1].numel(),
        check=partial(_mostly_the_same, nodes=nodes, k=k),
        with_gradient=False,
    )


def dense_weights(x: Tensor, k: int) -> Tensor:
    return min_max(torch_distances(x, x, "L2"), None).topk(k).values.flatten()


def chunked_weights(x: Tensor, k: int) -> Tensor:
    """Finds the neighbours and the farthest pair with no gradient, and measures only those with one."""
    with torch.no_grad():
        found = [(each.topk(k, largest=False).indices, *each.max(1)) for each in _ranking_scores(x, "L2")]
        sources, scores, farthest = map(torch.cat, zip(*found, strict=True))
        row = (scores + x.square().sum(1)).argmax()
    return (1 - (x[:, None] - x[sources]).norm(dim=-1) / (x[row] - x[farthest[row]]).norm()).flatten()


def _edge_cases(x: Tensor, k: int, peers: dict[str, Any], compile_all: bool = False) -> Iterator[Case]:
    forward = Case(
        "L2 minmax_edges",
        f"{f'B={len(x)} ' if x.ndim == 3 else ''}N={x.shape[-2]} D={x.shape[-1]} k={k}",
        lambda: ops.minmax_edges(x, k)[1],
        {name: partial(peer, x, k) for name, peer in peers.items()},
        flops=0,
        bytes=x.nbytes + 20 * k * x.shape[:-1].numel(),
        check=partial(assert_agree, tolerance=3e-2),  # near ties change places, and so trade their gradients
    )
    return forward_and_backward(forward, [x], 0, compile_all)


def cases(setting: Setting) -> Iterator[Case]:
    for metric, nodes, width, k in GPU_SHAPES if setting.on_gpu else SHAPES:
        yield _graph_case(embeddings(nodes, width, setting.device), k, metric)
    yield _graph_case(embeddings(64 * 200, 128, setting.device).view(64, 200, 128), 8, "L2")
    x = embeddings(20000 if setting.on_gpu else 5000, 384, setting.device).requires_grad_()
    yield from _edge_cases(x, 10, {"addmm + topk": chunked_weights})


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    if condition.padded or condition.rows or condition.length == 1:
        return
    x, k = condition.features(), min(max(1, round(condition.degree)), condition.length - 1)
    for metric in METRICS:
        yield _graph_case(x.detach()[0] if condition.batch == 1 else x.detach(), k, metric)
    yield from _edge_cases(x, k, {"cdist + topk": dense_weights}, condition.compiled)
