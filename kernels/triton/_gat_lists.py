"""GAT's walks over lists of neighbours."""

import triton
import triton.language as tl

from ._gat_nodes import (
    Attention,
    drop,
    load_targets,
    normalise,
    relu_slope,
    share_arrays,
    shift_for,
    softmax_weight,
    target_arrays,
    target_gradient,
)
from ._launch import Data, Launcher, Option, Scratch, Size, Wide, Width
from ._tiles import INFINITY, is_real, present, widen
from ._walk import (
    Lists,
    Walk,
    begin_walk,
    follow,
    gather,
    next_records,
    row_dots,
    save_piece,
    settle,
    settle_edges,
)

# A piece's record has this many numbers after its block of channels.
EXTRA = tl.constexpr(4)


@triton.jit
def _begin(
    first: Size,
    lists: Lists,
    in_pieces: Option,
    attention: Attention,
    channels: Size,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    blocks = tl.maximum(tl.cdiv(channels, BLOCK), 1)
    walk = begin_walk(first, lists, in_pieces, attention.heads * blocks, ITEMS)
    channel = (walk.part % blocks)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    real = is_real(attention.mask, walk.node, walk.inside)
    return walk, attention.heads * blocks, walk.part // blocks, channel, real


@triton.jit
def _edges(inputs: tl.tuple, step: tl.tensor, EDGES: tl.constexpr) -> tl.tuple:
    """As `follow`, with masks applied; then each edge's own score, and the other node's row of features."""
    lists, walk, attention, edge_scores, head, real = inputs
    other, slot, exists, counts = follow(lists, walk, step, EDGES)
    counts = is_real(attention.mask, other, counts & real[None, :])
    score = tl.load(edge_scores + slot * attention.heads + head[None, :], counts & present(edge_scores), other=0.0)
    return other, slot, exists, counts, score, other * attention.heads + head[None, :]


@triton.jit
def _dropout_slot(lists: Lists, walk: Walk, attention: Attention, slot: tl.tensor, source: tl.tensor) -> tl.tensor:
    """In a matrix an edge's slot is its column."""
    return tl.where(lists.capacity > 0, source - (walk.graph * attention.sources)[None, :], slot)


@triton.jit
def _raise_maximum(highest: tl.tensor, scores: tl.tensor) -> tl.tuple:
    """A step of an online softmax: the new maximum, what it does to earlier weights, and the new weights."""
    raised = tl.maximum(highest, tl.max(scores, 0))
    return raised, tl.exp(highest - shift_for(raised)), tl.exp(scores - shift_for(raised)[None, :])


@Launcher
def attend(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    out: Data,
    attention: Attention,
    edge_scores: Wide,
    bias: Wide,
    unbiased: Scratch,
    channels: Width,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out[i] = bias + Σ_j softmax_j(leaky_relu(score[i, j])) · h[j]. Any `unbiased` gets the sum alone."""
    RECORD: tl.constexpr = BLOCK + EXTRA
    walk, parts, head, channel, real = _begin(first, lists, in_pieces, attention, channels, ITEMS, BLOCK)
    inputs = lists, walk, attention, edge_scores, head, real
    item = walk.node * attention.heads + head
    own_score = tl.load(target_arrays(attention)[0] + item, real, other=0.0)[None, :]
    highest = tl.full((ITEMS,), -INFINITY, own_score.dtype)
    weights, total = tl.zeros((EDGES, ITEMS), highest.dtype), tl.zeros((ITEMS, BLOCK), highest.dtype)
    for step in range(0, tl.max(walk.length), EDGES):
        source, slot, _, counts, raw, other_item = _edges(inputs, step, EDGES)
        raw += tl.load(attention.softmax + other_item, counts, other=0.0) + own_score
        features = gather(h, other_item * channels, counts, channel, channels)
        highest, decay, weight = _raise_maximum(highest, tl.where(counts, raw * relu_slope(attention, raw), -INFINITY))
        weights = weights * decay[None, :] + weight
        slot = _dropout_slot(lists, walk, attention, slot, source)
        weight = drop(attention, weight, walk.node[None, :], head[None, :], slot)
        total = total * decay[:, None] + tl.sum(weight[:, :, None] * widen(features), 0)

    if present(partials):
        save_piece(partials, walk, total, RECORD)
        save_piece(partials + BLOCK, walk, highest[:, None], RECORD)
        save_piece(partials + BLOCK + 1, walk, tl.sum(weights, 0)[:, None], RECORD)
        for start in range(0, tl.max(walk.pieces), EDGES):
            record, inside = next_records(walk, parts, start, EDGES)
            extra = partials + record * RECORD + BLOCK
            highest, decay, weight = _raise_maximum(highest, tl.load(extra, inside, other=-INFINITY))
            weights = weights * decay[None, :] + weight * tl.load(extra + 1, inside, other=0.0)
            sums = gather(partials, record * RECORD, inside, tl.arange(0, BLOCK)[None, :], RECORD)
            total = total * decay[:, None] + tl.sum(weight[:, :, None] * sums, 0)

    saves = walk.finishes & (walk.part * attention.heads == head * parts)
    total *= normalise(attention, item, saves, highest, tl.sum(weights, 0))[:, None]
    stored = walk.finishes[:, None] & (channel < channels)
    tl.store(unbiased + item[:, None] * channels + channel, total, stored & present(unbiased))
    total += tl.load(bias + head[:, None] * channels + channel, stored & present(bias), other=0.0)
    tl.store(out + item[:, None] * channels + channel, tl.where(real[:, None], total, 0.0), stored)


@triton.jit
def _own_row(x: Data, item: tl.tensor, real: tl.tensor, channel: tl.tensor, channels: Size) -> tl.tensor:
    return widen(gather(x, item[None, :] * channels, real[None, :], channel, channels))


@triton.jit
def _sum_incoming(
    inputs: tl.tuple, h: Data, grad: Data, channel: tl.tensor, channels: Size, EDGES: tl.constexpr, ITEMS: tl.constexpr
) -> tl.tuple:
    """The terms of Σ_j weight[i, j] · grad[i]·h[j]; of the same over negative scores; and of those scores' weight."""
    lists, walk, attention, _, head, real = inputs
    item = walk.node * attention.heads + head
    own_score, highest, inverse = load_targets(attention, 0, item[None, :], real[None, :])
    own = _own_row(grad, item, real, channel, channels)
    nothing = tl.zeros((EDGES, ITEMS), own.dtype)
    mean, negative_mean, negative_weight = nothing, nothing, nothing
    for step in range(0, tl.max(walk.length), EDGES):
        source, slot, _exists, counts, raw, other_item = _edges(inputs, step, EDGES)
        raw += tl.load(attention.softmax + other_item, counts, other=0.0) + own_score
        dots = row_dots(own, widen(gather(h, other_item * channels, counts, channel, channels)))
        slot = _dropout_slot(lists, walk, attention, slot, source)
        weight = softmax_weight(raw * relu_slope(attention, raw), highest, inverse, counts)
        term = tl.where(counts, weight * drop(attention, dots, walk.node[None, :], head[None, :], slot), 0.0)
        mean += term
        negative_mean += tl.where(raw > 0, 0.0, term)
        negative_weight += tl.where(raw > 0, 0.0, weight)
    return mean, negative_mean, negative_weight


@Launcher
def differentiate_targets(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    grad: Data,
    shares: Scratch,
    attention: Attention,
    edge_scores: Wide,
    channels: Width,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """mean[i] = Σ_j α[i, j] (grad[i] · h[j]), and i's share Σ_j of its edges' score gradients."""
    walk, parts, head, channel, real = _begin(first, lists, in_pieces, attention, channels, ITEMS, BLOCK)
    inputs = lists, walk, attention, edge_scores, head, real
    mean, negative_mean, negative_weight = _sum_incoming(inputs, h, grad, channel, channels, EDGES, ITEMS)
    mean = settle_edges(partials, walk, parts, mean, EXTRA, 0)
    negative_mean = settle_edges(partials, walk, parts, negative_mean, EXTRA, 1)
    gradient = target_gradient(
        attention, mean, negative_mean, settle_edges(partials, walk, parts, negative_weight, EXTRA, 2)
    )
    means, target_shares, _ = share_arrays(attention, shares, parts)
    tl.store(means + walk.node * parts + walk.part, mean, walk.finishes)
    tl.store(target_shares + walk.node * parts + walk.part, gradient, walk.finishes)


@triton.jit
def _sum_outgoing(
    inputs: tl.tuple,
    rows: tl.tuple,
    parts: Size,
    means: Wide,
    edge_shares: Wide,
    FROM_SUMS: tl.constexpr,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """The terms of a source's score gradient, and Σ_i weight[i, j] · grad[i].

    FROM_SUMS, `means` holds `attend`'s unbiased sums, whose product with a target's gradient is its mean.
    """
    lists, walk, attention, _, head, real = inputs
    h, grad, channel, channels = rows
    item = walk.node * attention.heads + head
    own_score = tl.load(attention.softmax + item, real, other=0.0)[None, :]
    own = _own_row(h, item, real, channel, channels)
    gradients, total = tl.zeros((EDGES, ITEMS), own.dtype), tl.zeros((ITEMS, BLOCK), own.dtype)
    for step in range(0, tl.max(walk.length), EDGES):
        target, slot, exists, counts, raw, other_item = _edges(inputs, step, EDGES)
        target_score, highest, inverse = load_targets(attention, 0, other_item, counts)
        upstream = widen(gather(grad, other_item * channels, counts, channel, channels))
        if FROM_SUMS:
            mean = row_dots(gather(means, other_item * channels, counts, channel, channels), upstream)
        else:
            mean = tl.load(means + target * parts + walk.part[None, :], counts, other=0.0)
        raw += own_score + target_score
        weight = softmax_weight(raw * relu_slope(attention, raw), highest, inverse, counts)
        dropout_slot = _dropout_slot(lists, walk, attention, slot, walk.node[None, :])
        kept = drop(attention, weight, target, head[None, :], dropout_slot)
        total += tl.sum(kept[:, :, None] * upstream, 0)
        gradient = tl.where(counts, (kept * row_dots(own, upstream) - weight * mean) * relu_slope(attention, raw), 0.0)
        gradients += gradient
        share = (walk.graph[None, :] * (lists.entries + lists.loops) + slot) * parts + walk.part[None, :]
        tl.store(edge_shares + share, gradient, exists & present(edge_shares))
    return gradients, total


@Launcher
def differentiate_sources(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    grad: Data,
    messages: Data,
    shares: Scratch,
    attention: Attention,
    edge_scores: Wide,
    edge_shares: Wide,
    channels: Width,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """messages[j] = Σ_i α[i, j] grad[i], and j's share Σ_i α[i, j] (grad[i] · h[j] - mean[i]) leaky_relu'[i, j].

    `messages` is the gradient of h with the weights held fixed. `edge_shares` is [B, slots, parts].
    """
    RECORD: tl.constexpr = BLOCK + EXTRA
    walk, parts, head, channel, real = _begin(first, lists, in_pieces, attention, channels, ITEMS, BLOCK)
    inputs = lists, walk, attention, edge_scores, head, real
    item = walk.node * attention.heads + head
    means, _, source_shares = share_arrays(attention, shares, parts)
    rows = h, grad, channel, channels
    gradients, total = _sum_outgoing(inputs, rows, parts, means, edge_shares, False, EDGES, ITEMS, BLOCK)
    total = settle(partials, walk, parts, total, RECORD)
    tl.store(messages + item[:, None] * channels + channel, total, walk.finishes[:, None] & (channel < channels))
    own_gradient = settle_edges(partials, walk, parts, gradients, RECORD, BLOCK)
    tl.store(source_shares + walk.node * parts + walk.part, own_gradient, walk.finishes)


@Launcher
def differentiate_nodes(
    first: Size,
    h: Data,
    grad: Data,
    grad_h: Data,
    incoming: Lists,
    outgoing: Lists,
    attention: Attention,
    unbiased: Scratch,
    att_src: Wide,
    att_dst: Wide,
    score_gradients: Wide,
    absent: Wide,
    channels: Width,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """Both walks at once, for one graph whose lists are not cut and whose heads each fit a block.

    grad_h[j] = Σ_i weight[i, j] · grad[i] + as_source[j] · att_src + as_target[j] · att_dst, and `score_gradients`
    [2,N,H] gets the last two factors. `absent` is null.
    """
    whole = tl.zeros_like(first)
    walk, parts, head, channel, real = _begin(first, incoming, whole, attention, channels, ITEMS, BLOCK)
    inputs = incoming, walk, attention, absent, head, real
    mean, negative_mean, negative_weight = _sum_incoming(inputs, h, grad, channel, channels, EDGES, ITEMS)
    as_target = target_gradient(attention, tl.sum(mean, 0), tl.sum(negative_mean, 0), tl.sum(negative_weight, 0))

    inputs = outgoing, begin_walk(first, outgoing, whole, parts, ITEMS), attention, absent, head, real
    rows = h, grad, channel, channels
    gradients, total = _sum_outgoing(inputs, rows, parts, unbiased, absent, True, EDGES, ITEMS, BLOCK)
    as_source = tl.sum(gradients, 0)

    item, stored = walk.node * attention.heads + head, real[:, None] & (channel < channels)
    total += as_source[:, None] * tl.load(att_src + head[:, None] * channels + channel, stored, other=0.0)
    total += as_target[:, None] * tl.load(att_dst + head[:, None] * channels + channel, stored, other=0.0)
    tl.store(grad_h + item[:, None] * channels + channel, total, stored)
    tl.store(score_gradients + item, as_source, real)
    tl.store(score_gradients + attention.targets * attention.heads + item, as_target, real)
