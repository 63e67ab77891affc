"""GCN's walks over lists of neighbours."""

from typing import NamedTuple

import triton
import triton.language as tl

from ._gcn_nodes import Nodes, degree_gradient, finish, other_scale, own_scale
from ._launch import Data, Indices, Launcher, Option, Real, Scratch, Size, Wide, Width
from ._tiles import is_real, load_rows, present, widen
from ._walk import Lists, Walk, begin_walk, follow, gather, row_dots, settle, settle_edges


class Weights(NamedTuple):
    listed: Wide  # by slot; all 1 if null
    loop: Real


@triton.jit
def _weighted_edges(
    lists: Lists,
    walk: Walk,
    step: tl.tensor,
    weights: Weights,
    nodes: Nodes,
    real: tl.tensor,
    EDGES: tl.constexpr,
) -> tl.tuple:
    """As `follow`, with masks applied, and then the weights."""
    other, slot, exists, counts = follow(lists, walk, step, EDGES)
    counts = is_real(nodes.mask, other, counts & real[None, :])
    weight = tl.load(weights.listed + slot, counts & (slot < lists.entries) & present(weights.listed), other=1.0)
    weight = tl.where(slot < lists.entries, weight, weights.loop)
    return other, slot, exists, counts, tl.where(counts, weight, 0.0)


@Launcher
def find_last_loops(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    last_loops: Indices,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """last_loops[i] = the highest e with edge e from i into i."""
    walk = begin_walk(first, lists, in_pieces, 1, ITEMS)
    last = tl.full((EDGES, ITEMS), -1, tl.int64)
    for step in range(0, tl.max(walk.length), EDGES):
        other, slot, exists, _ = follow(lists, walk, step, EDGES)
        last = tl.where(exists & (other == walk.node[None, :]), slot, last)
    tl.atomic_max(last_loops + walk.row, tl.max(last, 0), tl.max(last, 0) >= 0, sem="relaxed")


@Launcher
def sum_weights(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    weights: Weights,
    nodes: Nodes,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """degree[i] = Σ_j weight[i, j]"""
    walk = begin_walk(first, lists, in_pieces, 1, ITEMS)
    real = is_real(nodes.mask, walk.node, walk.inside)
    sums = tl.zeros((EDGES, ITEMS), partials.dtype.element_ty)
    for step in range(0, tl.max(walk.length), EDGES):
        sums += _weighted_edges(lists, walk, step, weights, nodes, real, EDGES)[4]
    degree = settle_edges(partials, walk, 1, sums, 1, 0)
    negative = walk.finishes & (degree < 0) & (nodes.min_degree == 0)
    tl.device_assert(~negative, "edge_weight gives a node a negative degree")
    tl.store(nodes.degree + walk.node, degree, walk.finishes)


@Launcher
def propagate(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    out: Data,
    weights: Weights,
    nodes: Nodes,
    bias: Wide,
    channels: Width,
    activation: Option,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out[i] = activation(bias + own_scale[i] · Σ_j weight[i, j] · other_scale[j] · h[j])"""
    parts = tl.cdiv(channels, BLOCK)
    walk = begin_walk(first, lists, in_pieces, parts, ITEMS)
    real = is_real(nodes.mask, walk.node, walk.inside)
    scale = own_scale(nodes, walk.node, real)
    channel = walk.part[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((ITEMS, BLOCK), scale.dtype)
    for step in range(0, tl.max(walk.length), EDGES):
        other, _, _, counts, weight = _weighted_edges(lists, walk, step, weights, nodes, real, EDGES)
        weight *= other_scale(nodes, other, counts)
        total += tl.sum(weight[:, :, None] * widen(gather(h, other * channels, counts, channel, channels)), 0)
    total = settle(partials, walk, parts, total, BLOCK) * scale[:, None]
    total = finish(total, real, bias, channel, channels, activation)
    tl.store(out + walk.node[:, None] * channels + channel, total, walk.finishes[:, None] & (channel < channels))


@Launcher
def differentiate_weights(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    inner: Data,
    weights: Weights,
    nodes: Nodes,
    direct: Wide,
    through_edges: Wide,
    channels: Width,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """By target: each slot's gradient with the degrees held fixed, and its weighted sum over a target."""
    walk = begin_walk(first, lists, in_pieces, 1, ITEMS)
    real = is_real(nodes.mask, walk.node, walk.inside)
    scale = own_scale(nodes, walk.node, real)
    sums = tl.zeros((EDGES, ITEMS), scale.dtype)
    for step in range(0, tl.max(walk.length), EDGES):
        other, slot, exists, counts, weight = _weighted_edges(lists, walk, step, weights, nodes, real, EDGES)
        dots = tl.zeros((EDGES, ITEMS), scale.dtype)
        for start in range(0, channels, BLOCK):
            channel = start + tl.arange(0, BLOCK)
            own = widen(load_rows(inner, walk.node, real, channel, channels))
            dots += row_dots(own[None], widen(gather(h, other * channels, counts, channel[None, :], channels)))
        gradient = tl.where(counts, dots * scale[None, :] * other_scale(nodes, other, counts), 0.0)
        tl.store(direct + walk.graph[None, :] * (lists.entries + lists.loops) + slot, gradient, exists)
        sums += weight * gradient
    tl.store(through_edges + walk.node, settle_edges(partials, walk, 1, sums, 1, 0), walk.finishes)


@Launcher
def differentiate_degrees(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    weights: Weights,
    nodes: Nodes,
    direct: Wide,
    through_edges: Wide,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """By source: adds the sum over a source to `through_edges`, and turns that into the degree's gradient."""
    walk = begin_walk(first, lists, in_pieces, 1, ITEMS)
    real = is_real(nodes.mask, walk.node, walk.inside)
    sums = tl.zeros((EDGES, ITEMS), direct.dtype.element_ty)
    for step in range(0, tl.max(walk.length), EDGES):
        _, slot, _, counts, weight = _weighted_edges(lists, walk, step, weights, nodes, real, EDGES)
        sums += weight * tl.load(direct + walk.graph[None, :] * (lists.entries + lists.loops) + slot, counts, other=0.0)
    outgoing = tl.where(nodes.other_power == 0, 0.0, settle_edges(partials, walk, 1, sums, 1, 0))
    total = outgoing + tl.load(through_edges + walk.node, walk.finishes, other=0.0)
    tl.debug_barrier()  # several threads read each number that one of them replaces
    tl.store(through_edges + walk.node, degree_gradient(nodes, walk.node, walk.finishes, total), walk.finishes)


@Launcher
def add_degree_gradients(
    first: Size,
    partials: Scratch,
    in_pieces: Option,
    lists: Lists,
    h: Data,
    weights: Weights,
    nodes: Nodes,
    direct: Wide,
    grad_degree: Wide,
    grad_weight: Wide,
    EDGES: tl.constexpr,
    ITEMS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """grad_weight[e] = direct[e] + grad_degree[the target of e]"""
    walk = begin_walk(first, lists, in_pieces, 1, ITEMS)
    real = is_real(nodes.mask, walk.node, walk.inside)
    shared = tl.load(grad_degree + walk.node, real & present(nodes.degree), other=0.0)[None, :]
    graph = walk.graph[None, :]
    for step in range(0, tl.max(walk.listed), EDGES):
        _, slot, exists, counts, _ = _weighted_edges(lists, walk, step, weights, nodes, real, EDGES)
        gradient = tl.load(direct + graph * (lists.entries + lists.loops) + slot, counts, other=0.0) + shared
        listed = exists & (slot < lists.entries)
        tl.store(grad_weight + graph * lists.entries + slot, tl.where(counts, gradient, 0.0), listed)
