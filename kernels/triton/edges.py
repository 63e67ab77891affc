"""Groups an edge list by node, with a stable sort."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Data, Indices, Launcher, Option, Size, ceil_div, program
from ._tiles import span

# A short list is sorted in two launches: into runs, and then by counting what precedes each edge in every
# run. That is quadratic, so it gives way to torch's radix sort beyond this many searches of a run.
MAX_SEARCHES = 1 << 22
RUN_BITS = tl.constexpr(10)
RUN = tl.constexpr(1024)
PADDING = tl.constexpr(2**31 - 1)


@triton.jit
def checked(ends: Indices, edge: tl.tensor, inside: tl.tensor, nodes: Size) -> tl.tensor:
    node = tl.load(ends + edge, inside, other=0)
    valid = (node >= 0) & (node < nodes)
    tl.device_assert(valid | ~inside, "edge_index names a node that is out of range")
    return tl.where(valid, node, 0)


@Launcher
def _sort_runs(
    first: Size,
    runs: Data,
    edge_index: Indices,
    edges: Size,
    nodes: Size,
    by_source: Option,
    WARPS: tl.constexpr,
) -> None:
    """A key is the node and then the place in the run. Padding comes last."""
    edge, inside = span(program(first) * RUN, edges, RUN)
    node = checked(edge_index + (1 - by_source) * edges, edge, inside, nodes).to(tl.int32)
    tl.store(runs + edge, tl.sort(tl.where(inside, node * RUN + tl.arange(0, RUN), PADDING)))


@triton.jit
def store_edge(
    index: Indices,
    edge_index: Indices,
    sizes: tl.tuple,
    position: tl.tensor,
    edge: tl.tensor,
    inside: tl.tensor,
) -> None:
    edges, nodes, others, by_source = sizes
    entry = index + nodes + 1 + position
    tl.store(entry, checked(edge_index + by_source * edges, edge, inside, others), inside)
    tl.store(entry + edges, edge, inside)


@Launcher
def _merge_runs(
    first: Size,
    runs: Data,
    index: Indices,
    edge_index: Indices,
    edges: Size,
    nodes: Size,
    others: Size,
    by_source: Option,
    WARPS: tl.constexpr,
) -> None:
    """Places each entry of the runs, and after those each node's start, by how many entries precede it."""
    item, is_edge = span(program(first) * 32, edges, 32)
    key = tl.load(runs + item, is_edge, other=0)
    node = tl.where(is_edge, key >> RUN_BITS, (item - edges).to(tl.int32))
    own_run = tl.where(is_edge, item // RUN, -1).to(tl.int32)[None, :]
    count = tl.cdiv(edges, RUN).to(tl.int32)
    preceding = tl.zeros((32, 32), tl.int32)
    for start in range(0, count, 32):
        run = (start + tl.arange(0, 32))[:, None]
        bar = tl.where(run == own_run, key[None, :], (node[None, :] + (run < own_run).to(tl.int32)) * RUN)
        found = tl.zeros((32, 32), tl.int32)
        for bit in tl.static_range(RUN_BITS + 1):
            step = max(RUN >> (bit + 1), 1)
            # Neighbouring threads search the same run for neighbouring keys. See `rows_next`.
            probes = tl.max_contiguous(runs + (run * RUN + found + step - 1), (1, 2))
            found += tl.where(tl.load(probes, run < count, PADDING) < bar, step, 0)
        preceding += found
    position = tl.sum(preceding, 0)
    edge = item - item % RUN + key % RUN
    store_edge(index, edge_index, (edges, nodes, others, by_source), position, edge, is_edge)
    tl.store(index + item - edges, position, ~is_edge & (item - edges <= nodes))


@Launcher
def _narrow_keys(
    first: Size,
    keys: Data,
    edge_index: Indices,
    edges: Size,
    nodes: Size,
    by_source: Option,
    WARPS: tl.constexpr,
) -> None:
    """keys[e] = the target of edge e, or its source."""
    edge, inside = span(program(first) * 1024, edges, 1024)
    tl.store(keys + edge, checked(edge_index + (1 - by_source) * edges, edge, inside, nodes), inside)


@Launcher
def _index_sorted(
    first: Size,
    keys: Data,
    order: Indices,
    index: Indices,
    edge_index: Indices,
    edges: Size,
    nodes: Size,
    others: Size,
    by_source: Option,
    WARPS: tl.constexpr,
) -> None:
    """From sorted keys: index[i] = how many keys are below i, and then the edges in that order."""
    start = program(first) * 256
    item, is_edge = span(start, edges, 256)
    edge = tl.load(order + item, is_edge, other=0)
    store_edge(index, edge_index, (edges, nodes, others, by_source), item, edge, is_edge)
    if start <= nodes:
        tl.store(index + item, count_below(keys, edges, item), item <= nodes)


@triton.jit
def count_below(ascending: tl.tensor, size: Size, bar: tl.tensor) -> tl.tensor:
    found = tl.zeros_like(bar)
    while size > 0:
        step = (size + 1) >> 1
        found += tl.where(tl.load(ascending + found + step - 1) < bar, step, 0)
        size -= step
    return found


def sort_edges(edge_index: Tensor, sources: int, targets: int, by_source: bool, index: Tensor) -> None:
    edges = edge_index.shape[1]
    nodes, others = (sources, targets) if by_source else (targets, sources)
    sizes = edges, nodes, others, by_source
    run_count = ceil_div(edges, RUN.value)
    if nodes < 1 << 20 and (edges + nodes) * run_count <= MAX_SEARCHES:
        runs = edge_index.new_empty(run_count * RUN.value, dtype=torch.int32)
        _sort_runs(run_count, runs, edge_index, edges, nodes, by_source, 8)
        _merge_runs(ceil_div(edges + nodes + 1, 32), runs, index, edge_index, *sizes, 8)
        return
    # The radix sort makes a pass for each byte of the keys.
    narrow = torch.int16 if nodes < 1 << 15 else torch.int32 if nodes < 1 << 31 else torch.int64
    keys = edge_index.new_empty(edges, dtype=narrow)
    _narrow_keys(ceil_div(edges, 1024), keys, edge_index, edges, nodes, by_source, 4)
    keys, order = keys.sort(stable=True)
    _index_sorted(ceil_div(max(edges, nodes + 1), 256), keys, order, index, edge_index, *sizes, 8)
