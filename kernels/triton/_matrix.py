"""Reads adjacency matrices, and lists the neighbours in the sparse rows of large ones.

No host code may look at how sparse a matrix is. So both kinds of kernel are launched: a walk for the nodes
whose lists fit, and then products for each tile of nodes that has one whose list does not.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Data, Flags, Indices, Launcher, Option, Real, Size, Wide, ceil_div, program, scratch
from ._tiles import as_bits, is_real, present, span, widen
from ._walk import Lists

# Lists pay for their launches from this many nodes and multiply-adds, and up to one neighbour in SPARSITY.
LISTS_FROM_NODES = 256
LISTS_FROM_WORK = 1 << 30
SPARSITY = 32
MIN_CAPACITY = 32

# CHUNKS, NODES, LANES and WARPS.
SHORT_ROW_TILE = 4, 4, 32, 1
ROW_TILE = 16, 1, 32, 1
COLUMN_TILE = 16, 32, 4, 4


class Matrix(NamedTuple):
    mask: Flags
    stride: Size  # between graphs
    targets: Size
    sources: Size
    has_loops: Option
    loop_weight: Real


def describe(adj: Tensor, mask: Tensor | int | None, loop_weight: float | None) -> Matrix:
    graphs, targets, sources = adj.shape
    stride = 0 if graphs == 1 else targets * sources
    return Matrix(mask, stride, targets, sources, loop_weight is not None, loop_weight or 0.0)


def extent_of(h: Tensor, matrix: Matrix) -> int:
    """Covers the matrices, their lists, the features and four numbers for each head of each node."""
    nodes = max(matrix.targets, matrix.sources)
    return h.shape[0] * nodes * (nodes + 2 * MIN_CAPACITY + 4 * math.prod(h.shape[2:]))


@triton.jit
def with_aligned_rows(matrix: Matrix) -> Matrix:
    """A matrix whose rows' length is a multiple of 8, in a form that shows the compiler so."""
    mask, stride, targets, sources, has_loops, loop_weight = matrix
    return Matrix(mask, stride // 8 * 8, targets, sources // 8 * 8, has_loops, loop_weight)


@triton.jit
def sides(matrix: Matrix, BY_SOURCE: tl.constexpr) -> tl.tuple:
    """How many nodes own a sum, and how many they sum over."""
    return (matrix.sources, matrix.targets) if BY_SOURCE else (matrix.targets, matrix.sources)


@triton.jit
def load_entries(
    adj: Data,
    matrix: Matrix,
    graph: tl.tensor,
    own: tl.tensor,
    start: tl.tensor,
    place: tl.tensor,
    wanted: tl.tensor,
    BY_SOURCE: tl.constexpr,
) -> tl.tensor:
    """Between the nodes `own` and `start + place`, which broadcast together. Loops are left to the caller."""
    corner = adj + graph * matrix.stride
    if BY_SOURCE:
        pointers = corner + start * matrix.sources + (place * matrix.sources + own)
    else:
        pointers = corner + start + own * matrix.sources + place
    if len(pointers.shape) == 3:  # as `rows_next` does
        pointers = tl.max_contiguous(pointers, (1, own.shape[1], 2) if BY_SOURCE else (1, 2, place.shape[2]))
    return tl.load(pointers, wanted, other=0)


@triton.jit
def is_loop(matrix: Matrix, own: tl.tensor, start: tl.tensor, place: tl.tensor) -> tl.tensor:
    """Whether `loop_weight` overwrites these entries."""
    return tl.where(matrix.has_loops != 0, own.to(tl.int32) - tl.cast(start, tl.int32), -1) == place


@triton.jit
def load_weights(
    adj: Data,
    matrix: Matrix,
    graph: tl.tensor,
    own: tl.tensor,
    start: tl.tensor,
    place: tl.tensor,
    BY_SOURCE: tl.constexpr,
) -> tl.tensor:
    """With loops, and 0 for other nodes that are not real. Own nodes that are not get junk."""
    nodes, others = sides(matrix, BY_SOURCE)
    exists = place < others - start
    weights = widen(load_entries(adj, matrix, graph, tl.where(own < nodes, own, 0), start, place, exists, BY_SOURCE))
    # The branch also keeps the assembler from waiting for one load before it issues the next.
    if present(matrix.mask):
        weights = tl.where(tl.load(matrix.mask + (graph * others + start) + place, exists, other=0), weights, 0.0)
    return tl.where(is_loop(matrix, own, start, place), matrix.loop_weight, weights)


@triton.jit
def all_listed(counts: Indices, capacity: Size, node: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Whether a walk has served every one of these nodes."""
    return present(counts) & (tl.max(tl.load(counts + node, inside & present(counts), other=0)) <= capacity)


@Launcher
def _scan(
    first: Size,
    h: Data,
    adj: Data,
    matrix: Matrix,
    degree: Wide,
    index: Indices,
    listed_weights: Wide,
    all_nodes: Size,
    capacity: Size,
    BY_SOURCE: tl.constexpr,
    CHUNKS: tl.constexpr,
    NODES: tl.constexpr,
    LANES: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """degree[i] = Σ_j adj[i, j], and i's list of the j with adj[i, j] ≠ 0.

    A thread notes its CHUNKS entries of a row as bits. Only the few set ones then cost anything more.
    """
    wide: tl.constexpr = degree.dtype.element_ty
    nodes, others = sides(matrix, BY_SOURCE)
    blocks = tl.cdiv(nodes, NODES)
    graph = program(first) // blocks
    row, inside = span(program(first) % blocks * NODES, nodes, NODES)
    node = graph * nodes + row
    real = is_real(matrix.mask, node, inside)
    chunk, lane = tl.arange(0, CHUNKS)[:, None, None], tl.arange(0, LANES)[None, :]
    place = chunk * LANES + lane[None, :, :]
    sums, count = tl.zeros((NODES, LANES), wide), tl.zeros((NODES,), tl.int32)
    for start in range(0, others, CHUNKS * LANES):
        weights = load_weights(adj, matrix, graph, row[None, :, None], start, place, BY_SOURCE)
        if not BY_SOURCE:
            sums += tl.sum(weights, 0).to(wide)
        if present(index):
            # The upper bits count the lower ones.
            bits = tl.where(real[:, None], tl.sum(tl.where(weights != 0, (1 << chunk) + (1 << CHUNKS), 0), 0), 0)
            found = bits >> CHUNKS
            position = (node * capacity + count)[:, None] + (tl.cumsum(found, 1) - found)
            count += tl.sum(found, 1)
            found = tl.where((count <= capacity)[:, None], found, 0)
            for turn in range(tl.max(tl.max(found, 1))):
                lowest = bits & -bits
                bits -= lowest
                bit = (as_bits(lowest.to(tl.float32)) >> 23) - 127
                tl.store(index + (all_nodes + position + turn), start + bit * LANES + lane, turn < found)
                if present(listed_weights):
                    weight = tl.sum(tl.where(chunk == bit[None, :, :], weights, 0.0), 0)
                    tl.store(listed_weights + (position + turn), weight, turn < found)
    tl.store(degree + node, tl.where(real, tl.sum(sums, 1), 0.0), inside & present(degree))
    tl.store(index + node, count, inside & present(index))


def _launch_scan(h: Tensor, adj: Tensor, matrix: Matrix, by_source: bool, *outputs: object) -> None:
    nodes = matrix.sources if by_source else matrix.targets
    tile = COLUMN_TILE if by_source else ROW_TILE if matrix.sources > 128 else SHORT_ROW_TILE
    _scan(
        h.shape[0] * ceil_div(nodes, tile[1]),
        h,
        adj,
        matrix,
        *outputs,
        by_source,
        *tile,
        extent=extent_of(h, matrix),
    )


def sum_degrees(h: Tensor, adj: Tensor, matrix: Matrix, degree: Tensor) -> None:
    _launch_scan(h, adj, matrix, False, degree, None, None, 0, 0)


def worth_listing(h: Tensor, matrix: Matrix) -> bool:
    return min(matrix.targets, matrix.sources) >= LISTS_FROM_NODES and h.numel() * matrix.targets >= LISTS_FROM_WORK


def list_neighbours(
    h: Tensor, adj: Tensor, matrix: Matrix, by_source: bool, weighted: bool, degree: Tensor | None = None
) -> tuple[Lists, Tensor | None]:
    """The index holds each node's count, and then its list. Masks and loops are already applied."""
    graphs = h.shape[0]
    nodes, others = (matrix.sources, matrix.targets) if by_source else (matrix.targets, matrix.sources)
    capacity = max(MIN_CAPACITY, others // SPARSITY)
    entries = graphs * nodes * capacity
    index = h.new_empty(graphs * nodes + entries, dtype=torch.int64)
    weights = scratch(h, entries) if weighted else None
    _launch_scan(h, adj, matrix, by_source, degree, index, weights, graphs * nodes, capacity)
    return Lists(index, None, graphs, nodes, others, entries, 0, entries, capacity), weights
