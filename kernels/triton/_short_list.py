"""Sorts a short edge list both ways, and sums GCN's degrees, all in one launch.

Each result is a count or a sum over the whole list. That is quadratic, but needs no result of another program.
"""

import triton
import triton.language as tl

from ._launch import Data, Indices, Launcher, Option, Real, Size, Wide, program
from ._tiles import present, span
from .edges import checked, store_edge

ITEMS = tl.constexpr(16)
STEP = tl.constexpr(512)
WARPS = 8


@triton.jit
def _ends(ends: Indices, edge: tl.tensor, inside: tl.tensor, nodes: Size) -> tl.tensor:
    """As `checked`, which some program applies to every edge."""
    node = tl.load(ends + edge, inside, other=0)
    return tl.where((node >= 0) & (node < nodes), node, 0).to(tl.int32)


@triton.jit
def _place(block: tl.tensor, index: Indices, edge_index: Indices, edges: Size, nodes: Size, by_source: Option) -> None:
    """Places each edge, and after those each node's start, by how many edges have a lower (node, position)."""
    ends = edge_index + (1 - by_source) * edges
    item, is_edge = span(block * ITEMS, edges, ITEMS)
    key = tl.where(is_edge, checked(ends, item, is_edge, nodes).to(tl.int32) * edges + item, (item - edges) * edges)
    preceding = tl.zeros((ITEMS, STEP), tl.int32)
    for start in range(0, edges, STEP):
        edge = start + tl.arange(0, STEP)[None, :]
        others = tl.where(edge < edges, _ends(ends, edge, edge < edges, nodes) * edges + edge, nodes * edges)
        preceding += (others < key[:, None]).to(tl.int32)
    position = tl.sum(preceding, 1)
    store_edge(index, edge_index, (edges, nodes, nodes, by_source), position, item, is_edge)
    tl.store(index + item - edges, position, ~is_edge & (item - edges <= nodes))


@triton.jit
def _sum_degrees(block: tl.tensor, edge_index: Indices, edges: Size, nodes: Size, degrees: tl.tuple) -> None:
    degree, kept_loops, edge_weight, has_loops, loop_weight = degrees
    node, inside = span(block * ITEMS, nodes, ITEMS)
    sums, last = tl.zeros((ITEMS, STEP), tl.float32), tl.full((ITEMS, STEP), -1, tl.int32)
    for start in range(0, edges, STEP):
        edge = start + tl.arange(0, STEP)[None, :]
        target = tl.where(edge < edges, _ends(edge_index + edges, edge, edge < edges, nodes), -1)
        is_loop = (_ends(edge_index, edge, edge < edges, nodes) == target) & (has_loops != 0)
        weight = tl.load(edge_weight + edge, (edge < edges) & present(edge_weight), other=1.0)
        arrives = target == node[:, None]
        sums += tl.where(arrives & ~is_loop, weight, 0.0)
        last = tl.where(arrives & is_loop, edge, last)
    kept = tl.max(last, 1)
    loop = tl.where(kept >= 0, tl.load(edge_weight + kept, (kept >= 0) & present(edge_weight), other=1.0), loop_weight)
    total = tl.sum(sums, 1) + loop
    tl.device_assert(~(inside & (total < 0)), "edge_weight gives a node a negative degree")
    tl.store(degree + node, total, inside)
    tl.store(kept_loops + node, kept, inside & present(kept_loops))


@Launcher
def sort_short_list(
    first: Size,
    edge_index: Data,
    by_target: Indices,
    by_source: Indices,
    degree: Wide,
    kept_loops: Indices,
    edge_weight: Wide,
    has_loops: Option,
    loop_weight: Real,
    edges: Size,
    nodes: Size,
    degree_blocks: Size,
    WARPS: tl.constexpr,
) -> None:
    """Programs sum the degrees, then sort by target, then by source. A launch may leave out the first or the last."""
    block, sort_blocks = program(first) - degree_blocks, tl.cdiv(edges + nodes + 1, ITEMS)
    if block < 0:
        _sum_degrees(
            program(first), edge_index, edges, nodes, (degree, kept_loops, edge_weight, has_loops, loop_weight)
        )
    else:
        index = by_target if block < sort_blocks else by_source
        _place(block % sort_blocks, index, edge_index, edges, nodes, block // sort_blocks)
