"""Sums over each node's list of neighbours, in a fixed order.

A program takes a few items, each a node's part (a head, a block of channels), and follows their lists
together, several edges at a step. A hub's list is cut at each multiple of a piece length: an earlier launch
of the same kernel sums those pieces side by side, and the node's own item adds them up.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Indices, Launcher, Option, Scratch, Size, ceil_div, program, scratch
from ._tiles import multiply, present, rows_next, span
from .edges import count_below

# A list of no more edges than this is never cut: that would cost a launch and save less.
UNCUT = 512
SHORTEST_PIECE = 64

# EDGES, ITEMS, BLOCK and WARPS, for sums of one number an edge.
SCALAR_TILE = 4, 32, 1, 4


class Lists(NamedTuple):
    """Either `sort_edges`' index, which the graphs share, or each graph's lists from `list_neighbours`."""

    index: Indices
    kept_loops: Indices  # [nodes]: the listed loop that stands in for a node's new one, or -1
    graphs: Size
    nodes: Size
    others: Size  # the nodes at the lists' other end
    entries: Size
    loops: Size  # the first so many nodes get a new loop, in the slots after the edges', and listed loops go
    piece: Size
    capacity: Size  # of each node's list from a matrix; 0 for `sort_edges`' index


class Walk(NamedTuple):
    """For each of a program's items."""

    graph: tl.tensor
    row: tl.tensor  # the node within its graph
    node: tl.tensor  # and within the batch
    part: tl.tensor
    inside: tl.tensor
    finishes: tl.tensor  # a node's own item, which stores its result
    begin: tl.tensor
    listed: tl.tensor
    length: tl.tensor  # with any new loop
    kept_loop: tl.tensor
    record: tl.tensor  # of a piece: its own; of a hub: its first piece's
    pieces: tl.tensor


def channel_block(h: Tensor, widest: int) -> int:
    """float64 has one, to save compilations."""
    return 16 if h.dtype is torch.float64 else min(widest, 1 << max(h.shape[-1] - 1, 15).bit_length())


def edge_lists(
    index: Tensor, graphs: int, nodes: int, others: int, loops: int, kept_loops: Tensor | None = None
) -> Lists:
    edges = (index.numel() - nodes - 1) // 2
    # The root balances the length of a piece against the number of pieces that one node may have to add up.
    piece = UNCUT if edges <= UNCUT else max(SHORTEST_PIECE, math.isqrt(edges) // 2)
    return Lists(index, kept_loops, graphs, nodes, others, edges, loops, piece, 0)


def walk_lists(
    kernel: Launcher, lists: Lists, parts: int, record: int, tile: tuple[int, ...], like: Tensor, *args: Any
) -> None:
    """Calls `kernel(partials, in_pieces, lists, *args, *tile)`. An item's sums are `record` numbers."""
    _, _, graphs, nodes, others, entries, loops, piece, capacity = lists
    slots = entries if capacity else graphs * (entries + loops)
    extent = max(like.numel(), graphs * (nodes + others) * parts * (record + 2), slots * (parts + 1))
    partials = None
    if piece < entries:
        items = graphs * ceil_div(entries, piece) * parts
        partials, extent = scratch(like, items * record), max(extent, items * record)
        kernel(ceil_div(items, tile[1]), partials, True, lists, *args, *tile, extent=extent)
    kernel(ceil_div(graphs * nodes * parts, tile[1]), partials, False, lists, *args, *tile, extent=extent)


@triton.jit
def _load_index(lists: Lists, pointer: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(pointer, inside, other=0).to(lists.nodes.dtype)


@triton.jit
def _list_bounds(lists: Lists, row: tl.tensor, inside: tl.tensor) -> tl.tuple:
    return _load_index(lists, lists.index + row, inside), _load_index(lists, lists.index + row + 1, inside)


@triton.jit
def begin_walk(first: Size, lists: Lists, in_pieces: Option, parts: Size, ITEMS: tl.constexpr) -> Walk:
    all_pieces = tl.cdiv(lists.entries, lists.piece)
    units = tl.where(in_pieces != 0, all_pieces, lists.nodes)
    item, inside = span(program(first) * ITEMS, lists.graphs * units * parts, ITEMS)
    unit, part = item // parts, item % parts
    graph, row = unit // units, unit % units
    finishes, record, pieces = inside & (in_pieces == 0), item, tl.zeros_like(item)
    if lists.capacity > 0:
        begin, listed = unit * lists.capacity, _load_index(lists, lists.index + unit, inside)
        finishes &= listed <= lists.capacity
        listed = tl.where(finishes, listed, 0)
    elif in_pieces != 0:
        begin = row * lists.piece
        row = count_below(lists.index + 1, lists.nodes, begin + 1)
        start, end = _list_bounds(lists, row, inside)
        listed = tl.where(end - start > lists.piece, tl.minimum(end - begin, lists.piece), 0)
    else:
        begin, end = _list_bounds(lists, row, inside)
        listed = end - begin
        if tl.max(listed) > lists.piece:
            is_hub, first_piece = listed > lists.piece, tl.cdiv(begin, lists.piece)
            pieces = tl.where(is_hub, tl.cdiv(end, lists.piece) - first_piece, 0)
            record = (graph * all_pieces + first_piece) * parts + part
            listed = tl.where(is_hub, first_piece * lists.piece - begin, listed)
    kept_loop = tl.load(lists.kept_loops + row, inside & present(lists.kept_loops), other=-1).to(row.dtype)
    listed = listed.to(tl.int32)
    length = listed + (finishes & (row < lists.loops) & (kept_loop < 0)).to(tl.int32)
    node = graph * lists.nodes + row
    return Walk(graph, row, node, part, inside, finishes, begin, listed, length, kept_loop, record, pieces)


@triton.jit
def follow(lists: Lists, walk: Walk, step: tl.tensor, EDGES: tl.constexpr) -> tl.tuple:
    """[EDGES, items]: each edge's other node in the batch, its slot, whether it exists and if it counts."""
    place = step + tl.arange(0, EDGES)[:, None]
    row, listed = walk.row[None, :], place < walk.listed[None, :]
    from_matrix = lists.capacity > 0
    position = walk.begin[None, :] + place
    entry = lists.index + (tl.where(from_matrix, lists.graphs * lists.nodes, lists.nodes + 1) + position)
    other = tl.where(listed, _load_index(lists, entry, listed), row)
    slot = tl.where(from_matrix, position, _load_index(lists, entry + lists.entries, listed & ~from_matrix))
    slot = tl.where(listed, slot, lists.entries + row)
    exists = place < walk.length[None, :]
    replaced = listed & (other == row) & (lists.loops > 0) & (slot != walk.kept_loop[None, :])
    return (walk.graph * lists.others)[None, :] + other, slot, exists, exists & ~replaced


@triton.jit
def gather(x: tl.tensor, start: tl.tensor, counts: tl.tensor, channel: tl.tensor, channels: Size) -> tl.tensor:
    """[edges, items, block], from the rows that begin at `start` [edges, items]."""
    inside = counts[:, :, None] & (channel < channels)[None, :, :]
    return tl.load(rows_next(x, start[:, :, None] + channel[None, :, :]), inside, other=0.0)


@triton.jit
def row_dots(own: tl.tensor, gathered: tl.tensor) -> tl.tensor:
    """With more channels than lanes, each thread first sums its own, which is safe to fuse."""
    return tl.sum(own * gathered if gathered.shape[2] > 32 else multiply(own, gathered), 2)


@triton.jit
def next_records(walk: Walk, parts: Size, start: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    piece = start + tl.arange(0, COUNT)[:, None]
    return walk.record[None, :] + piece * parts, piece < walk.pieces[None, :]


@triton.jit
def save_piece(partials: Scratch, walk: Walk, sums: tl.tensor, RECORD: tl.constexpr) -> None:
    is_piece = ~walk.finishes & (walk.listed > 0)
    place = tl.arange(0, sums.shape[1])[None, :]
    tl.store(partials + walk.record[:, None] * RECORD + place, sums, is_piece[:, None])


@triton.jit
def settle(partials: Scratch, walk: Walk, parts: Size, sums: tl.tensor, RECORD: tl.constexpr) -> tl.tensor:
    """Saves a piece's `sums` [items, width], or adds to a hub's those of its pieces."""
    if present(partials):
        save_piece(partials, walk, sums, RECORD)
        place = tl.arange(0, sums.shape[1])[None, :]
        for start in range(0, tl.max(walk.pieces), 8):
            record, inside = next_records(walk, parts, start, 8)
            sums += tl.sum(gather(partials, record * RECORD, inside, place, RECORD), 0)
    return sums


@triton.jit
def settle_edges(
    partials: Scratch, walk: Walk, parts: Size, sums: tl.tensor, RECORD: tl.constexpr, PLACE: tl.constexpr
) -> tl.tensor:
    """`settle` for each item's total of `sums` [edges, items], which has its PLACE in the record."""
    if present(partials):
        is_piece = ~walk.finishes & (walk.listed > 0)
        tl.store(partials + walk.record * RECORD + PLACE, tl.sum(sums, 0), is_piece)
        for start in range(0, tl.max(walk.pieces), sums.shape[0]):
            record, inside = next_records(walk, parts, start, sums.shape[0])
            sums += tl.load(partials + record * RECORD + PLACE, inside, other=0.0)
    return tl.sum(sums, 0)
