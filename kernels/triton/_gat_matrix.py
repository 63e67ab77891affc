"""GAT over an adjacency matrix, a tile of scores at a time. A program owns some nodes' part."""

import triton
import triton.language as tl

from ._gat_nodes import (
    Attention,
    Scorers,
    drop,
    fill_scores,
    load_targets,
    normalise,
    relu_slope,
    share_arrays,
    shift_for,
    softmax_weight,
    target_arrays,
    target_gradient,
)
from ._launch import Data, Indices, Launcher, Scratch, Size, Wide, Width, program
from ._matrix import Matrix, all_listed, is_loop, load_entries
from ._tiles import INFINITY, is_real, load_rows, present, product, span, store_rows


@triton.jit
def _begin(first: Size, attention: Attention, channels: Size, ROWS: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    size, blocks = attention.targets, tl.maximum(tl.cdiv(channels, BLOCK), 1)
    parts, down = attention.heads * blocks, tl.cdiv(size, ROWS)
    tile, part = program(first) // parts, program(first) % parts
    row, inside = span(tile % down * ROWS, size, ROWS)
    channel = part % blocks * BLOCK + tl.arange(0, BLOCK)
    return tile // down, row, inside, tile // down * size + row, parts, part, part // blocks, channel


@triton.jit
def _step(inputs: tl.tuple, start: tl.tensor, STEP: tl.constexpr, BY_SOURCE: tl.constexpr) -> tl.tuple:
    """The next other nodes: the first one in the batch, which exist and which are real; and the tile's edges.

    By source, edges into masked nodes remain. They weigh nothing, as those have no softmax.
    """
    adj, matrix, graph, row, inside = inputs
    place, exists = tl.arange(0, STEP), span(start, matrix.sources, STEP)[1]
    other = graph * matrix.sources + start
    real = is_real(matrix.mask, other + place, exists)
    wanted, valid_row = (exists if BY_SOURCE else real)[None, :], tl.where(inside, row, 0)[:, None]
    edges = load_entries(adj, matrix, graph, valid_row, start, place[None, :], wanted, BY_SOURCE) != 0
    if matrix.loop_weight.dtype != tl.float64:
        # A product with the identity puts the tile in the tensor cores' layout, where rows are cheap to
        # reduce.
        identity = place[:, None] == place[None, :]
        edges = tl.dot(tl.where(edges, 1.0, 0.0).to(tl.float16), identity.to(tl.float16)) > 0
    return other, exists, real, edges | is_loop(matrix, row[:, None], start, place[None, :])


@Launcher
def attend(
    first: Size,
    h: Data,
    adj: Data,
    out: Data,
    attention: Attention,
    scorers: Scorers,
    bias: Wide,
    matrix: Matrix,
    counts: Indices,
    capacity: Size,
    channels: Width,
    TERMS: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out[i] = bias + Σ_j α[i, j] h[j], with α[i] = softmax over i's edges of leaky_relu(score[i, j])."""
    graph, row, inside, node, parts, part, head, channel = _begin(first, attention, channels, ROWS, BLOCK)
    if all_listed(counts, capacity, node, inside):
        return
    if present(scorers.att_src):
        # In a small launch each program writes its graph's scores, which costs less than one more launch.
        for start in range(0, attention.sources, ROWS):
            scored, exists = span(graph * attention.sources + start, (graph + 1) * attention.sources, ROWS)
            fill_scores(h, attention, scorers, head, scored, exists, exists, channels, BLOCK)
        tl.debug_barrier()
    inputs, place = (adj, matrix, graph, row, inside), tl.arange(0, STEP)
    apart = place * attention.heads
    item = node * attention.heads + head
    own_score = tl.load(target_arrays(attention)[0] + item, inside, other=0.0)[:, None]
    highest = tl.full((ROWS,), -INFINITY, own_score.dtype)
    weights, total = tl.zeros((ROWS,), highest.dtype), tl.zeros((ROWS, BLOCK), highest.dtype)
    for start in range(0, attention.sources, STEP):
        source, exists, sends, edges = _step(inputs, start, STEP, False)
        other_item = source * attention.heads + head
        raw = own_score + tl.load(attention.softmax + other_item + apart, exists, other=0.0)[None, :]
        features = load_rows(h + other_item * channels, apart, sends, channel, channels)
        scores = tl.where(edges, raw * relu_slope(attention, raw), -INFINITY)
        raised = tl.maximum(highest, tl.max(scores, 1))
        decay, weight = tl.exp(highest - shift_for(raised)), tl.exp(scores - shift_for(raised)[:, None])
        highest, weights = raised, weights * decay + tl.sum(weight, 1)
        weight = drop(attention, weight, node[:, None], head, start + place[None, :])
        total = total * decay[:, None] + product(weight, features, TERMS)

    real = is_real(matrix.mask, node, inside)
    saves = inside & (part * attention.heads == head * parts)
    total *= normalise(attention, item, saves, highest, tl.where(real, weights, 0.0))[:, None]
    total += tl.load(bias + head * channels + channel, (channel < channels) & present(bias), other=0.0)[None, :]
    store_rows(out, item, inside, channel, channels, tl.where(real[:, None], total, 0.0))


@Launcher
def differentiate_targets(
    first: Size,
    h: Data,
    adj: Data,
    grad: Data,
    shares: Scratch,
    attention: Attention,
    matrix: Matrix,
    counts: Indices,
    capacity: Size,
    channels: Width,
    TERMS: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """mean[i] = Σ_j α[i, j] (grad[i] · h[j]), and i's share Σ_j of its edges' score gradients."""
    graph, row, inside, node, parts, part, head, channel = _begin(first, attention, channels, ROWS, BLOCK)
    if all_listed(counts, capacity, node, inside):
        return
    inputs, place = (adj, matrix, graph, row, inside), tl.arange(0, STEP)
    apart = place * attention.heads
    item, real = node * attention.heads + head, is_real(matrix.mask, node, inside)
    own_score, highest, inverse = load_targets(attention, 0, item[:, None], inside[:, None])
    own = load_rows(grad, item, real, channel, channels)
    nothing = tl.zeros((ROWS,), own_score.dtype)
    mean, negative_mean, negative_weight = nothing, nothing, nothing
    for start in range(0, attention.sources, STEP):
        source, exists, sends, edges = _step(inputs, start, STEP, False)
        other_item = source * attention.heads + head
        raw = own_score + tl.load(attention.softmax + other_item + apart, exists, other=0.0)[None, :]
        features = load_rows(h + other_item * channels, apart, sends, channel, channels)
        dots = product(own, tl.trans(features), TERMS)
        weight = softmax_weight(raw * relu_slope(attention, raw), highest, inverse, edges)
        term = weight * drop(attention, dots, node[:, None], head, start + place[None, :])
        mean += tl.sum(term, 1)
        negative_mean += tl.sum(tl.where(raw > 0, 0.0, term), 1)
        negative_weight += tl.sum(tl.where(raw > 0, 0.0, weight), 1)
    means, target_shares, _ = share_arrays(attention, shares, parts)
    tl.store(means + node * parts + part, tl.where(real, mean, 0.0), inside)
    tl.store(
        target_shares + node * parts + part,
        tl.where(real, target_gradient(attention, mean, negative_mean, negative_weight), 0.0),
        inside,
    )


@Launcher
def differentiate_sources(
    first: Size,
    h: Data,
    adj: Data,
    grad: Data,
    messages: Data,
    shares: Scratch,
    attention: Attention,
    matrix: Matrix,
    counts: Indices,
    capacity: Size,
    channels: Width,
    TERMS: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """messages[j] = Σ_i α[i, j] grad[i], and j's share Σ_i α[i, j] (grad[i] · h[j] - mean[i]) leaky_relu'[i, j].

    `messages` is the gradient of h with the weights held fixed. Masked nodes' results are never read.
    """
    graph, row, inside, node, parts, part, head, channel = _begin(first, attention, channels, ROWS, BLOCK)
    if all_listed(counts, capacity, node, inside):
        return
    inputs, place = (adj, matrix, graph, row, inside), tl.arange(0, STEP)
    apart = place * attention.heads
    item = node * attention.heads + head
    own_score = tl.load(attention.softmax + item, inside, other=0.0)[:, None]
    own = load_rows(h, item, inside, channel, channels)
    means, _, source_shares = share_arrays(attention, shares, parts)
    gradients, total = tl.zeros((ROWS,), own_score.dtype), tl.zeros((ROWS, BLOCK), own_score.dtype)
    for start in range(0, attention.targets, STEP):
        target, exists, receives, edges = _step(inputs, start, STEP, True)
        other_item = target * attention.heads + head
        target_score, highest, inverse = load_targets(attention, other_item, apart[None, :], exists[None, :])
        mean = tl.load(means + (target * parts + part) + (place * parts)[None, :], exists[None, :], other=0.0)
        upstream = load_rows(grad + other_item * channels, apart, receives, channel, channels)
        # The same bits as by target, so that a lone neighbour's score has a gradient of exactly 0.
        dots = product(own, tl.trans(upstream), TERMS, MIRRORED=True)
        raw = own_score + target_score
        weight = softmax_weight(raw * relu_slope(attention, raw), highest, inverse, edges)
        kept = drop(attention, weight, target + place[None, :], head, row[:, None])
        gradients += tl.sum((kept * dots - weight * mean) * relu_slope(attention, raw), 1)
        total += product(kept, upstream, TERMS)
    store_rows(messages, item, inside, channel, channels, total)
    tl.store(source_shares + node * parts + part, gradients, inside)
