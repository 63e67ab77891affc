"""GCN's products with an adjacency matrix."""

import triton
import triton.language as tl

from ._gcn_nodes import Nodes, degree_gradient, finish, other_scale, own_scale
from ._launch import Data, Indices, Launcher, Option, Scratch, Size, Wide, Width, program
from ._matrix import Matrix, all_listed, is_loop, load_entries, load_weights, sides, with_aligned_rows
from ._tiles import add_product, is_real, load_rows, present, product, span, store_rows, widen

SMALL_GRAPH = tl.constexpr(128)


@triton.jit
def _fill_degrees(adj: Data, matrix: Matrix, nodes: Nodes, graph: tl.tensor) -> None:
    """Each program of a small graph writes the same numbers, which costs less than one more launch."""
    size, place = matrix.targets, tl.arange(0, SMALL_GRAPH)[None, :]
    for start in range(0, size, 32):
        row, inside = span(start, size, 32)
        degree = tl.sum(load_weights(adj, matrix, graph, row[:, None], 0, place, False), 1)
        node = graph * size + row
        tl.store(nodes.degree + node, tl.where(is_real(nodes.mask, node, inside), degree, 0.0), inside)
    tl.debug_barrier()


@Launcher
def propagate(
    first: Size,
    h: Data,
    adj: Data,
    out: Data,
    matrix: Matrix,
    nodes: Nodes,
    bias: Wide,
    counts: Indices,
    capacity: Size,
    channels: Width,
    activation: Option,
    fills_degrees: Option,
    BY_SOURCE: tl.constexpr,
    SCALES_WEIGHTS: tl.constexpr,
    TERMS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out[i] = activation(bias + own_scale[i] · Σ_j adj[i, j] · other_scale[j] · h[j]), or with adj.T by source.

    The senders' scales go on the features, or on the weights so that bfloat16 features need no splitting.
    """
    if SCALES_WEIGHTS:
        matrix = with_aligned_rows(matrix)
    rows, others = sides(matrix, BY_SOURCE)
    tile, down, across = program(first), tl.cdiv(rows, ROWS), tl.cdiv(channels, BLOCK)
    graph = tile // (down * across)
    row, inside = span(tile // across % down * ROWS, rows, ROWS)
    node = graph * rows + row
    if all_listed(counts, capacity, node, inside):
        return
    if not BY_SOURCE and fills_degrees != 0:
        _fill_degrees(adj, matrix, nodes, graph)
    channel = tile % across * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((ROWS, BLOCK), bias.dtype.element_ty)
    place, valid_row = tl.arange(0, STEP), tl.where(inside, row, 0)
    for start in range(0, others, STEP):
        other, other_inside = graph * others + start, span(start, others, STEP)[1]
        sends = is_real(nodes.mask, other + place, other_inside)
        loops = is_loop(matrix, row[:, None], start, place[None, :])
        if SCALES_WEIGHTS:
            # With masks and loops applied after the load, it can fetch whole words ahead of their use.
            exists = (row < rows)[:, None] & (place < others - start)[None, :]
            weights = widen(load_entries(adj, matrix, graph, row[:, None], start, place[None, :], exists, BY_SOURCE))
            weights = tl.where(loops, matrix.loop_weight, weights) * other_scale(nodes, other + place, other_inside)
            features = load_rows(h + other * channels, place, sends, channel, channels)
            total = add_product(total, tl.where(sends[None, :], weights, 0.0), features, TERMS)
        else:
            # Nothing but the split is done to the weights, so they go straight to the tensor cores' layout.
            wanted = sends[None, :] & ~loops
            weights = load_entries(adj, matrix, graph, valid_row[:, None], start, place[None, :], wanted, BY_SOURCE)
            features = load_rows(h + other * channels, place, sends, channel, channels)
            total += product(weights, features * other_scale(nodes, other + place, other_inside)[:, None], TERMS)
    real, scale = is_real(nodes.mask, node, inside), own_scale(nodes, node, inside)[:, None]
    if not SCALES_WEIGHTS and matrix.has_loops != 0:
        total += (
            load_rows(h, node, real, channel, channels)
            * (other_scale(nodes, node, inside) * matrix.loop_weight)[:, None]
        )
    total = finish(total * scale, real, bias, channel[None, :], channels, activation)
    store_rows(out, node, inside, channel, channels, total)


@Launcher
def differentiate_weights(
    first: Size,
    h: Data,
    inner: Data,
    adj: Data,
    direct: Data,
    through_edges: Scratch,
    matrix: Matrix,
    nodes: Nodes,
    channels: Width,
    TERMS: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """direct[i, j] = own_scale[i] · other_scale[j] · (inner[i] · h[j]): the gradient with the degrees held fixed.

    If normalising, `through_edges` [B, 2·tiles, N] gets each tile's row and column sums of it times the
    weights.
    """
    tile, down, across = program(first), tl.cdiv(matrix.targets, TILE), tl.cdiv(matrix.sources, TILE)
    graph, i, j = tile // (down * across), tile // across % down, tile % across
    row, row_inside = span(i * TILE, matrix.targets, TILE)
    column, column_inside = span(j * TILE, matrix.sources, TILE)
    target, source = graph * matrix.targets + row, graph * matrix.sources + column
    gradient = tl.zeros((TILE, TILE), through_edges.dtype.element_ty)
    for start in range(0, channels, STEP):
        channel = start + tl.arange(0, STEP)
        left = load_rows(inner, target, row_inside, channel, channels)
        gradient += product(left, tl.trans(load_rows(h, source, column_inside, channel, channels)), TERMS)
    real = is_real(nodes.mask, target, row_inside)[:, None] & is_real(nodes.mask, source, column_inside)[None, :]
    gradient *= own_scale(nodes, target, row_inside)[:, None] * other_scale(nodes, source, column_inside)[None, :]
    place = tl.arange(0, TILE)[None, :]
    if present(through_edges):
        weights = load_weights(adj, matrix, graph, row[:, None], j * TILE, place, False)
        terms = tl.where(real, weights * gradient, 0.0)
        sums = through_edges + graph * 2 * down * matrix.targets
        tl.store(sums + j * matrix.targets + row, tl.sum(terms, 1), row_inside)
        tl.store(
            sums + (down + i) * matrix.targets + column,
            tl.where(nodes.other_power == 0, 0.0, tl.sum(terms, 0)),
            column_inside,
        )
    free = real & ~is_loop(matrix, row[:, None], j * TILE, place)
    store_rows(direct, target, row_inside, column, matrix.sources, tl.where(free, gradient, 0.0))


@Launcher
def add_degree_gradients(
    first: Size,
    h: Data,
    grad_adj: Data,
    direct: Wide,
    through_edges: Scratch,
    matrix: Matrix,
    nodes: Nodes,
    sums: Size,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """grad_adj[i, j] = direct[i, j] + grad_degree[i]"""
    size = matrix.targets
    blocks = tl.cdiv(size, ROWS)
    graph = program(first) // blocks
    row, inside = span(program(first) % blocks * ROWS, size, ROWS)
    node = graph * size + row
    total = tl.zeros((32, ROWS), direct.dtype.element_ty)
    for start in range(0, sums, 32):
        place, place_inside = span(start, sums, 32)
        total += load_rows(through_edges, graph * sums + place, place_inside, row, size)
    shared = degree_gradient(nodes, node, inside, tl.sum(total, 0))
    real = is_real(nodes.mask, node, inside)
    for start in range(0, size, STEP):
        column, column_inside = span(start, size, STEP)
        free = real[:, None] & is_real(nodes.mask, graph * size + column, column_inside)[None, :]
        free &= ~is_loop(matrix, row[:, None], start, tl.arange(0, STEP)[None, :])
        gradient = load_rows(direct, node, inside, column, size) + shared[:, None]
        store_rows(grad_adj, node, inside, column, size, tl.where(free, gradient, 0.0))
