"""The index that the edge-list GCN and GAT kernels walk, and graphs that are prepared once."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..reference._graph import with_self_loops
from ..reference.gcn import normalized_weights, with_weighted_loops
from ._backends import core, select
from ._checks import accumulator, as_indices, as_integer, as_number, check_shape, check_tensor
from ._library import Kernel, public_op

# A kernel's `normalize`.
UNNORMALIZED, SYMMETRIC, BY_ROWS = range(3)
# Edges and nodes, as a prepared graph's offsets have 32 bits.
MOST_PREPARED = 2**31 - 1
# In sources. The CPU kernel takes them a block at a time if that lets the features stay in the second-level cache, and
# still leaves each target enough edges in a pass to pay for loading its sum again.
SHORTEST_BLOCK, LONGEST_BLOCK, EDGES_A_PASS = 4096, 20_000, 10


@Kernel
def sort_edges(edge_index: Tensor, sources: int, targets: int, by_source: bool) -> Tensor:
    """Groups the edges by target, or by source, keeping their order within a group, and checks their ends.

    Three arrays in one: where each node's edges begin, and then E; each edge's other end; and each edge's
    position in `edge_index`.
    """
    return edge_index.new_empty((sources if by_source else targets) + 1 + 2 * edge_index.shape[1])


def as_edge_index(edge_index: Tensor, like: Tensor | None) -> Tensor:
    edge_index = as_indices("edge_index", edge_index, like)
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape [2, E], got {list(edge_index.shape)}")
    return edge_index


def as_normalization(normalize: bool, row_normalize: bool) -> int:
    if normalize and row_normalize:
        raise ValueError("normalize and row_normalize are two ways to normalise: choose one")
    return SYMMETRIC if normalize else BY_ROWS if row_normalize else UNNORMALIZED


@dataclass(frozen=True, eq=False)
class Graph:
    """An edge list that `prepare_graph` has sorted both ways. It is a copy, which no later change reaches.

    Attributes:
        num_nodes: As it was given: a number, or `(sources, targets)`.
        num_edges: How many edges were given.
        edge_index: `[2,E]`: those, followed by any new self-loops.
        edge_weight: `[E]`, after any normalising. A listed loop that a new one replaced weighs 0.
        by_target, by_source, incoming, outgoing: The kernels' indices, whose layout may change.
        sources, targets: How many nodes send and receive.
        self_loop: The weight of the new loops, if there are any.
        normalization: 0 for none, 1 for D^-1/2 A D^-1/2, and 2 for D^-1 A.
        is_weighted: Whether it was given weights, loops or normalising.
    """

    num_nodes: int | tuple[int, int]
    num_edges: int
    edge_index: Tensor = field(repr=False)
    edge_weight: Tensor = field(repr=False)
    by_target: Tensor = field(repr=False)
    by_source: Tensor = field(repr=False)
    # For GCN's kernel: an index and its weights.
    incoming: tuple[Tensor, Tensor] = field(repr=False)
    outgoing: tuple[Tensor, Tensor] = field(repr=False)
    sources: int = field(repr=False)
    targets: int = field(repr=False)
    self_loop: float | None
    normalization: int = field(repr=False)
    is_weighted: bool = field(repr=False)


def check_graph(graph: Graph, name: str, features: Tensor, nodes: int) -> None:
    if nodes != graph.sources:
        raise ValueError(f"{name} has {nodes} nodes, but the graph was prepared for {graph.sources}")
    check_tensor("the prepared graph", graph.edge_index, features)


def left_to_do(graph: Graph, self_loop: float | None, normalization: int) -> tuple[float | None, int]:
    """Of a call's options, those that preparing has not applied."""
    if graph.self_loop is None and not graph.normalization:
        return self_loop, normalization
    if (self_loop is None and not normalization) or (
        self_loop == graph.self_loop and normalization == graph.normalization
    ):
        return None, UNNORMALIZED
    raise ValueError("the graph was prepared with other self-loops or another normalisation than this call's")


def sorted_lists(edge_index: Tensor, graph: Graph | None, sources: int, targets: int) -> tuple[Tensor, Tensor | None]:
    """The index by target and, if it is at hand, that by source. A graph prepared under torch.func has neither."""
    if graph is not None and graph.by_target.numel():
        return graph.by_target, graph.by_source
    return sort_edges(edge_index, sources, targets, False), None


def compressed_rows(index: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """From `sort_edges`. The CPU kernel streams through 32-bit neighbours, with the weights in their order."""
    positions_from = index.shape[0] - weight.shape[0]
    return index[:positions_from].int(), weight.index_select(0, index[positions_from:])


def _in_blocks(edge_index: Tensor, index: Tensor, sources: int, targets: int) -> Tensor:
    """`index`, or, if the lists are long enough to be cut, one with a row for each target in each block of sources."""
    if type(sources) is not int or type(targets) is not int or type(edge_index.shape[1]) is not int:
        return index
    blocks = min(sources // SHORTEST_BLOCK, edge_index.shape[1] // (EDGES_A_PASS * targets + 1))
    if blocks < 2 or sources > blocks * LONGEST_BLOCK:
        return index
    source, target = edge_index
    return sort_edges(
        torch.stack([source, source * blocks // sources * targets + target]), sources, blocks * targets, False
    )


@public_op
def prepare_edges(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    sources: int,
    targets: int,
    self_loop: float | None,
    normalization: int,
    keep_loops: bool,
    dtype: torch.dtype,
) -> list[Tensor]:
    """A Graph's tensors."""
    listed = edge_index.clone() if self_loop is None else with_self_loops(edge_index, targets)[0]
    backend = select("gcn", edge_index)
    by_target, by_source = (
        listed.new_empty(0) if backend.is_reference else sort_edges(listed, sources, targets, reverse)
        for reverse in (False, True)
    )
    # A hub's degree is a long sum.
    exact = torch.float64 if listed.is_cpu or listed.is_cuda else dtype
    weight = listed.new_ones(edge_index.shape[1], dtype=exact) if edge_weight is None else edge_weight.to(exact)
    if self_loop is not None:
        weight = with_weighted_loops(edge_index, weight, targets, self_loop, keep_loops)[1]
    if normalization:
        weight = normalized_weights(listed, weight, targets, 0.0, normalization == BY_ROWS)
    weight = weight.to(dtype, memory_format=torch.contiguous_format, copy=True)
    fixed = weight.detach()
    lists = [by_target, fixed, by_source, fixed]
    if backend.module is core:
        lists = [
            *compressed_rows(_in_blocks(listed, by_target, sources, targets), fixed),
            *compressed_rows(_in_blocks(listed.flip(0), by_source, targets, sources), fixed),
        ]
    return [listed, weight, by_target, by_source, *lists]


def prepare_graph(
    edge_index: Tensor,
    num_nodes: int | tuple[int, int],
    edge_weight: Tensor | None = None,
    self_loop: float | None = None,
    normalize: bool = False,
    keep_loops: bool = False,
    row_normalize: bool = False,
    dtype: torch.dtype | None = None,
) -> Graph:
    """Sorts and normalises an edge list once, for a graph that serves many calls or layers.

    The edge-list ops and layers take the result in place of `edge_index`. GAT takes one with no weights, loops or
    normalising.

    Args:
        edge_index: `[2,E]`: sources, then targets. The graph stays on its device.
        num_nodes: N, or `(sources, targets)` for a graph between two sets of nodes.
        edge_weight: `[E]`. Gradients reach it.
        self_loop: The weight of a loop on every node, which replaces the listed loops.
        normalize: Whether to weigh the edges as in D^-1/2 A D^-1/2.
        keep_loops: Whether each node's last listed loop keeps its weight.
        row_normalize: Whether to weigh the edges as in D^-1 A.
        dtype: Of the features that it will serve. By default, that of `edge_weight`, or else torch's default.

    Returns:
        The graph.
    """
    edge_index = as_edge_index(edge_index, None)
    sides: Any = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
    if len(sides) != 2:
        raise ValueError(f"num_nodes must be a number or a pair of them, got {num_nodes}")
    sources, targets = (as_integer("num_nodes", count, highest=MOST_PREPARED) for count in sides)
    edges, normalization = edge_index.shape[1], as_normalization(normalize, row_normalize)
    if edges + targets > MOST_PREPARED:
        raise ValueError(f"a prepared graph may have {MOST_PREPARED:,} edges and nodes: pass edge_index itself")
    if (normalize or self_loop is not None) and sources != targets:
        raise ValueError(f"self_loop and normalize need as many sources as targets, got num_nodes={num_nodes}")
    if edge_weight is not None:
        check_tensor("edge_weight", edge_weight, edge_index)
        check_shape("edge_weight", edge_weight, (edges,))
        if edge_weight.is_complex():
            raise TypeError(f"edge_weight must be real, got {edge_weight.dtype}")
    self_loop = None if self_loop is None else as_number("self_loop", self_loop)
    dtype = accumulator(dtype or (torch.get_default_dtype() if edge_weight is None else edge_weight.dtype))

    arguments = edge_index, edge_weight, sources, targets, self_loop, normalization, bool(keep_loops), dtype
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        with torch.inference_mode(False), torch.no_grad():  # so that training may follow
            tensors = prepare_edges(*arguments)
    else:
        tensors = prepare_edges(*arguments)
    listed, weight, by_target, by_source, index, weights, reverse_index, reverse_weights = tensors
    lists = by_target, by_source, (index, weights), (reverse_index, reverse_weights)
    is_weighted = edge_weight is not None or self_loop is not None or normalization != UNNORMALIZED
    return Graph(num_nodes, edges, listed, weight, *lists, sources, targets, self_loop, normalization, is_weighted)
