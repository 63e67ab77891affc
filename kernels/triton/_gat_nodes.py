"""GAT's work on each node and each score, whatever form the graph has.

A part is one head's block of channels. A score's gradient is linear in a sum over channels, so each part
works out its own share of it, and the shares meet only in `finish_gradients`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ._launch import Data, Flags, Indices, Launcher, Option, Real, Scratch, Size, Wide, Width, program
from ._tiles import INFINITY, is_real, load_rows, multiply, present, span, store_rows, widen


class Attention(NamedTuple):
    softmax: Wide  # the sources' scores [B,M,H]; then the targets' scores, maxima and inverse sums, each [B,N,H]
    mask: Flags
    seed: Indices
    graphs: Size
    sources: Size
    targets: Size
    heads: Size
    negative_slope: Real
    threshold: Option  # a draw below this drops the edge
    keep_scale: Real  # of the edges that stay


class Scorers(NamedTuple):
    att_src: Wide
    att_dst: Wide
    target_scores: Wide


@triton.jit
def target_arrays(attention: Attention) -> tl.tuple:
    scores = attention.softmax + attention.graphs * attention.sources * attention.heads
    size = attention.graphs * attention.targets * attention.heads
    return scores, scores + size, scores + 2 * size


@triton.jit
def load_targets(attention: Attention, base: Size, item: tl.tensor, inside: tl.tensor) -> tl.tuple:
    scores, maxima, inverses = target_arrays(attention)
    score = tl.load(scores + base + item, inside, other=0.0)
    highest = tl.load(maxima + base + item, inside, other=0.0)
    return score, highest, tl.load(inverses + base + item, inside, other=0.0)


@triton.jit
def share_arrays(attention: Attention, shares: Scratch, parts: Size) -> tl.tuple:
    """Each [B, nodes, parts]: targets' mean weight gradients, then targets' and sources' score gradients."""
    size = attention.graphs * attention.targets * parts
    return shares, shares + size, shares + 2 * size


@triton.jit
def relu_slope(attention: Attention, raw: tl.tensor) -> tl.tensor:
    """The leaky ReLU's slope, and so its factor."""
    return tl.where(raw > 0, 1.0, attention.negative_slope)


@triton.jit
def softmax_weight(score: tl.tensor, highest: tl.tensor, inverse: tl.tensor, counts: tl.tensor) -> tl.tensor:
    return tl.exp(tl.where(counts, score, -INFINITY) - highest) * inverse


@triton.jit
def target_gradient(
    attention: Attention, mean: tl.tensor, negative_mean: tl.tensor, negative_weight: tl.tensor
) -> tl.tensor:
    """A target's score gradient. A softmax ignores a shift, so only the edges with a negative score contribute."""
    return (attention.negative_slope - 1) * (negative_mean - mean * negative_weight)


@triton.jit
def shift_for(highest: tl.tensor) -> tl.tensor:
    return tl.where(highest == -INFINITY, 0.0, highest)


@triton.jit
def normalise(
    attention: Attention, item: tl.tensor, saves: tl.tensor, highest: tl.tensor, weights: tl.tensor
) -> tl.tensor:
    """The inverse of the weights' sum, kept for the backward pass. With no neighbour, any score weighs 0."""
    inverse = tl.where(weights == 0, 0.0, 1 / weights)
    _, maxima, inverses = target_arrays(attention)
    tl.store(maxima + item, tl.where(weights == 0, INFINITY, highest), saves)
    tl.store(inverses + item, inverse, saves)
    return inverse


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)


@triton.jit
def drop(attention: Attention, values: tl.tensor, target: tl.tensor, head: tl.tensor, slot: tl.tensor) -> tl.tensor:
    """The reference's dropout, for a target within the batch."""
    if present(attention.seed):
        key = _mix(_mix((tl.load(attention.seed) + target).to(tl.uint32)) + head.to(tl.uint32))
        draw = _mix(key + slot.to(tl.uint32) * 0x9E3779B9)
        stays = (draw >> 8).to(tl.int32) >= attention.threshold
        values *= tl.where(stays, attention.keep_scale, 0.0)
    return values


@triton.jit
def fill_scores(
    h: Data,
    attention: Attention,
    scorers: Scorers,
    head: tl.tensor,
    node: tl.tensor,
    is_source: tl.tensor,
    is_target: tl.tensor,
    channels: Size,
    BLOCK: tl.constexpr,
) -> None:
    """Targets differ from sources only when they have neither `att_dst` nor a mask."""
    att_src, att_dst, target_scores = scorers
    real = is_real(attention.mask, node, is_source | is_target)
    item = node * attention.heads + head
    source = tl.zeros(node.shape, att_src.dtype.element_ty)
    target = tl.load(target_scores + item, real & is_target & present(target_scores), other=0.0)
    for start in range(0, channels, BLOCK):
        channel, inside = span(start, channels, BLOCK)
        features = widen(load_rows(h, item, real & is_source, channel, channels))
        place = head * channels + channel
        source += tl.sum(multiply(features, tl.load(att_src + place, inside, other=0.0)[None, :]), 1)
        if present(att_dst):
            target += tl.sum(multiply(features, tl.load(att_dst + place, inside, other=0.0)[None, :]), 1)
    tl.store(attention.softmax + item, source, is_source)
    tl.store(target_arrays(attention)[0] + item, target, is_target)


@Launcher
def score_nodes(
    first: Size,
    h: Data,
    attention: Attention,
    scorers: Scorers,
    channels: Width,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """A node's score is att_src · h as a source, and att_dst · h as a target."""
    node = program(first) // attention.heads * ROWS + tl.arange(0, ROWS)
    is_source, is_target = (
        node < attention.graphs * attention.sources,
        node < attention.graphs * attention.targets,
    )
    fill_scores(h, attention, scorers, program(first) % attention.heads, node, is_source, is_target, channels, BLOCK)


@Launcher
def finish_gradients(
    first: Size,
    h: Data,
    grad: Data,
    grad_h: Data,
    messages: Data,
    shares: Scratch,
    sums: Scratch,
    attention: Attention,
    att_src: Wide,
    att_dst: Wide,
    groups: Size,
    head_parts: Size,
    channels: Width,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """Adds the scores' part to the gradient of h, and sums the parameters' gradients to [groups,3,H,C]."""
    blocks = tl.cdiv(channels, BLOCK)
    group, head = program(first) // blocks // attention.heads, program(first) // blocks % attention.heads
    channel, channel_inside = span(program(first) % blocks * BLOCK, channels, BLOCK)
    place = head * channels + channel
    source_vector = tl.load(att_src + place, channel_inside, other=0.0)[None, :]
    target_vector = tl.load(att_dst + place, channel_inside & present(att_dst), other=0.0)[None, :]
    _, target_shares, source_shares = share_arrays(attention, shares, attention.heads * head_parts)
    sources, targets = attention.graphs * attention.sources, attention.graphs * attention.targets
    nothing = tl.zeros((ROWS, BLOCK), source_vector.dtype)
    grad_src, grad_dst, grad_bias = nothing, nothing, nothing
    for start in range(group * ROWS, tl.maximum(sources, targets), groups * ROWS):
        node, is_source = span(start, sources, ROWS)
        item = node * attention.heads + head
        real = is_real(attention.mask, node, is_source | (node < targets))
        features = widen(load_rows(h, item, real & is_source, channel, channels))
        total = load_rows(messages, item, real & is_source, channel, channels)
        grad_bias += widen(load_rows(grad, item, real & (node < targets), channel, channels))
        as_source, as_target = tl.zeros((ROWS, 1), nothing.dtype), tl.zeros((ROWS, 1), nothing.dtype)
        for part in range(head_parts):
            share, sends = (item * head_parts + part)[:, None], (real & is_source)[:, None]
            as_source += tl.load(source_shares + share, sends, other=0.0)
            as_target += tl.load(target_shares + share, sends & present(att_dst), other=0.0)
        grad_src += as_source * features
        grad_dst += as_target * features
        total += as_source * source_vector + as_target * target_vector
        store_rows(grad_h, item, is_source, channel, channels, total)
    width = attention.heads * channels
    tl.store(sums + group * 3 * width + place, tl.sum(grad_src, 0), channel_inside)
    tl.store(sums + (group * 3 + 1) * width + place, tl.sum(grad_dst, 0), channel_inside)
    tl.store(sums + (group * 3 + 2) * width + place, tl.sum(grad_bias, 0), channel_inside)
