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
    channels: Width,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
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
    total += tl.load(bias + head[:, None] * channels + channel, stored & present(bias), other=0.0)
    tl.store(out + item[:, None] * channels + channel, tl.where(real[:, None], total, 0.0), stored)


@triton.jit
def _own_row(x: Data, item: tl.tensor, real: tl.tensor, channel: tl.tensor, channels: Size) -> tl.tensor:
    return widen(gather(x, item[None, :] * channels, real[None, :], channel, channels))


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
    walk, parts, head, channel, real = _begin(first, lists, in_pieces, attention, channels, ITEMS, BLOCK)
    inputs = lists, walk, attention, edge_scores, head, real
    item = walk.node * attention.heads + head
    own_score, highest, inverse = load_targets(attention, 0, item[None, :], real[None, :])
    own = _own_row(grad, item, real, channel, channels)
    nothing = tl.zeros((EDGES, ITEMS), own.dtype)
    mean, negative_mean, negative_weight = nothing, nothing, nothing
    for step in range(0, tl.max(walk.length), EDGES):
        source, slot, _, counts, raw, other_item = _edges(inputs, step, EDGES)
        raw += tl.load(attention.softmax + other_item, counts, other=0.0) + own_score
        dots = row_dots(own, widen(gather(h, other_item * channels, counts, channel, channels)))
        slot = _dropout_slot(lists, walk, attention, slot, source)
        weight = softmax_weight(raw * relu_slope(attention, raw), highest, inverse, counts)
        term = tl.where(counts, weight * drop(attention, dots, walk.node[None, :], head[None, :], slot), 0.0)
        mean += term
        negative_mean += tl.where(raw > 0, 0.0, term)
        negative_weight += tl.where(raw > 0, 0.0, weight)
    mean = settle_edges(partials, walk, parts, mean, EXTRA, 0)
    negative_mean = settle_edges(partials, walk, parts, negative_mean, EXTRA, 1)
    gradient = target_gradient(
        attention, mean, negative_mean, settle_edges(partials, walk, parts, negative_weight, EXTRA, 2)
    )
    means, target_shares, _ = share_arrays(attention, shares, parts)
    tl.store(means + walk.node * parts + walk.part, mean, walk.finishes)
    tl.store(target_shares + walk.node * parts + walk.part, gradient, walk.finishes)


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
    """`messages` is the gradient of h with the weights held fixed. `edge_shares` is [B, slots, parts]."""
    RECORD: tl.constexpr = BLOCK + EXTRA
    walk, parts, head, channel, real = _begin(first, lists, in_pieces, attention, channels, ITEMS, BLOCK)
    inputs = lists, walk, attention, edge_scores, head, real
    item = walk.node * attention.heads + head
    own_score = tl.load(attention.softmax + item, real, other=0.0)[None, :]
    own = _own_row(h, item, real, channel, channels)
    means, _, source_shares = share_arrays(attention, shares, parts)
    gradients, total = tl.zeros((EDGES, ITEMS), own.dtype), tl.zeros((ITEMS, BLOCK), own.dtype)
    for step in range(0, tl.max(walk.length), EDGES):
        target, slot, exists, counts, raw, other_item = _edges(inputs, step, EDGES)
        target_score, highest, inverse = load_targets(attention, 0, other_item, counts)
        mean = tl.load(means + target * parts + walk.part[None, :], counts, other=0.0)
        upstream = widen(gather(grad, other_item * channels, counts, channel, channels))
        raw += own_score + target_score
        weight = softmax_weight(raw * relu_slope(attention, raw), highest, inverse, counts)
        dropout_slot = _dropout_slot(lists, walk, attention, slot, walk.node[None, :])
        kept = drop(attention, weight, target, head[None, :], dropout_slot)
        total += tl.sum(kept[:, :, None] * upstream, 0)
        gradient = tl.where(counts, (kept * row_dots(own, upstream) - weight * mean) * relu_slope(attention, raw), 0.0)
        gradients += gradient
        share = (walk.graph[None, :] * (lists.entries + lists.loops) + slot) * parts + walk.part[None, :]
        tl.store(edge_shares + share, gradient, exists & present(edge_shares))
    total = settle(partials, walk, parts, total, RECORD)
    tl.store(messages + item[:, None] * channels + channel, total, walk.finishes[:, None] & (channel < channels))
    own_gradient = settle_edges(partials, walk, parts, gradients, RECORD, BLOCK)
    tl.store(source_shares + walk.node * parts + walk.part, own_gradient, walk.finishes)
