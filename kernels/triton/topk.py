"""Top-k sparsification. A row stays in registers while a search finds the threshold that k entries reach."""

import functools

import triton
import triton.language as tl
from torch import Tensor

from ._launch import Data, Flags, Launcher, Size, ceil_div, program
from ._tiles import as_bits, is_real, present, rows_next, span, widen

LONGEST_IN_REGISTERS = 8192
# Up to this k, stepping down through a row's values is quicker than bisecting them.
FEW = tl.constexpr(16)


@functools.cache
def _tile(bits: int) -> tuple[int, ...]:
    width = min(1 << bits, LONGEST_IN_REGISTERS)
    lanes = max(8, width // 32 if width > 512 else width // 16)
    chunks, streamed = width // lanes, width < 1 << bits
    registers = 255 if streamed else 128 if chunks > 16 else 64
    return chunks, max(1, 32 // lanes), lanes, streamed, registers, max(1, lanes // 32)


def row_tile(columns: int) -> tuple[int, ...]:
    """CHUNKS, ROWS, LANES, STREAMED, REGISTERS and WARPS. Each of a row's LANES holds CHUNKS entries."""
    return _tile(min(max((columns - 1).bit_length(), 6), LONGEST_IN_REGISTERS.bit_length()))


@triton.jit
def _limit(keys: tl.tensor) -> tl.tensor:
    """NaN's key. Those of allowed entries are no further from 0."""
    return tl.full((), 0x7FF0000000000001 if keys.dtype == tl.int64 else 0x7F800001, keys.dtype)


@triton.jit
def as_keys(values: tl.tensor, allowed: tl.tensor) -> tl.tensor:
    """Integers in the order of the values, with both zeros equal and every NaN on top."""
    wide = widen(values)
    bits = as_bits(wide)
    magnitude = bits & (0x7FFFFFFFFFFFFFFF if bits.dtype == tl.int64 else 0x7FFFFFFF)
    # Without a half's padding bits, a bisection has fewer steps to make.
    shifted = magnitude >> (wide.dtype.fp_mantissa_width - values.dtype.fp_mantissa_width)
    keys = tl.where(magnitude >= _limit(bits), _limit(bits), tl.where(bits < 0, -shifted, shifted))
    return tl.where(allowed, keys, -_limit(keys) - 1)


@triton.jit
def _row_max(keys: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(keys, 0), 1)


@triton.jit
def _step_down(keys: tl.tensor, key: tl.tensor) -> tl.tensor:
    """The largest key below `key`, if any: in each row for `key [rows, 1]`, and in each lane for `[rows, lanes]`."""
    # As unsigned differences, those below come out on top.
    steps = tl.max((keys - key[None]).to(tl.uint64 if keys.dtype == tl.int64 else tl.uint32, bitcast=True), 0)
    if key.shape[1] == 1:
        steps = tl.max(steps, 1, keep_dims=True)
    return tl.minimum(key, key + steps.to(keys.dtype, bitcast=True))


@triton.jit
def _reaches(keys: tl.tensor, column: tl.tensor, threshold: tl.tensor, cut: tl.tensor) -> tl.tensor:
    """Of the keys that equal the threshold, only those before column `cut` reach it."""
    bar = threshold[None, :, None]
    if cut is not None:
        bar = bar + (column >= cut[None, :, None]).to(keys.dtype)
    return keys >= bar


@triton.jit
def _count(
    read: tl.constexpr, rows: tl.tuple, threshold: tl.tensor, cut: tl.tensor, STREAMED: tl.constexpr
) -> tl.tensor:
    context, keys, column, columns = rows
    if STREAMED:
        counts = tl.zeros((keys.shape[1], keys.shape[2]), column.dtype)
        for start in range(0, columns, keys.shape[0] * keys.shape[2]):
            reached = _reaches(read(context, start + column)[1], start + column, threshold, cut)
            counts += tl.sum(reached.to(tl.int32), 0)
    else:
        counts = tl.sum(_reaches(keys, column, threshold, cut).to(tl.int32), 0)
    return tl.sum(counts, 1)


@triton.jit
def _raise_threshold(
    read: tl.constexpr, rows: tl.tuple, low: tl.tensor, high: tl.tensor, k: tl.tensor, STREAMED: tl.constexpr
) -> tl.tuple:
    """Raises `low` until just k keys reach it, or more only through a tie. Also returns how many do."""
    count = _count(read, rows, low, None, STREAMED)
    while tl.max(((count > k) & (low + 1 < high)).to(tl.int32)) != 0:
        middle = (low & high) + ((low ^ high) >> 1)
        reached = _count(read, rows, middle, None, STREAMED)
        low, high = tl.where(reached >= k, middle, low), tl.where(reached >= k, high, middle)
        count = tl.where(reached >= k, reached, count)
    return low, count


@triton.jit
def keep_top(
    read: tl.constexpr,
    write: tl.constexpr,
    context: tl.tuple,
    columns: Size,
    k: Size,
    CHUNKS: tl.constexpr,
    LANES: tl.constexpr,
    STREAMED: tl.constexpr,
) -> None:
    """`read(context, column)` gives values and their keys; `write(context, column, values, kept)` stores them.

    Tiles are [CHUNKS, rows, LANES]. A row too long for one is STREAMED: read again for each count.
    """
    column = tl.arange(0, CHUNKS)[:, None, None] * LANES + tl.arange(0, LANES)[None, None, :]
    if STREAMED:
        column = column.to(columns.dtype)
    else:
        k, columns = k.to(tl.int32), columns.to(tl.int32)
    values, keys = read(context, column)
    if STREAMED:
        # Each place's largest key over the whole row: their threshold is close below the row's own.
        for start in range(CHUNKS * LANES, columns, CHUNKS * LANES):
            keys = tl.maximum(keys, read(context, start + column)[1])
    rows = context, keys, column, columns

    high = _row_max(keys) + 1
    low = tl.zeros_like(high) - _limit(keys)
    if k <= FEW:
        key = high[:, None] - (k > 0).to(high.dtype)
        for _ in range(1, k):
            key = _step_down(keys, key)
        low = tl.maximum(low, tl.max(key, 1))
    elif k <= CHUNKS * LANES // 4:
        # Each lane holds its share of k above this bound, which spares the bisection its search for the exponent.
        in_lane = tl.max(keys, 0)
        for _ in range(LANES, k, LANES):
            in_lane = _step_down(keys, in_lane)
        low = tl.maximum(low, tl.min(in_lane, 1))
    low, count = _raise_threshold(read, rows, low, high, k, False)
    if STREAMED:
        low, count = _raise_threshold(read, rows, low, high, k, True)

    cut = tl.zeros(low.shape, column.dtype) + columns
    if tl.max(count) > k:
        too_early = tl.zeros_like(cut) - 1
        while tl.max(cut - too_early) > 1:
            middle = (too_early + cut + 1) >> 1
            enough = _count(read, rows, low, middle, STREAMED) >= k
            too_early, cut = tl.where(enough, too_early, middle), tl.where(enough, middle, cut)

    if STREAMED:
        for start in range(0, columns, CHUNKS * LANES):
            values, keys = read(context, start + column)
            write(context, start + column, values, _reaches(keys, start + column, low, cut))
    else:
        write(context, column, values, _reaches(keys, column, low, cut))


@triton.jit
def _read(context: tl.tuple, column: tl.tensor) -> tl.tuple:
    adj, _, _, column_mask, edge_mask, graph_start, row_start, length, real = context
    inside = column < length.to(column.dtype)
    values = tl.load(rows_next(adj + row_start, column), inside, other=0.0)
    reach = tl.where(real, length, 0).to(column.dtype) + tl.zeros(values.shape, column.dtype)
    if present(column_mask) | present(edge_mask):
        allowed = tl.load(rows_next(column_mask + graph_start, column), inside & present(column_mask), other=1)
        allowed &= tl.load(rows_next(edge_mask + row_start, column), inside & present(edge_mask), other=1)
        # Touching the values here keeps the assembler from waiting for some loads before it issues the rest.
        values, reach = tl.where(allowed, values, tl.zeros_like(values)), tl.where(allowed, reach, 0)
    return values, as_keys(values, column < reach)


@triton.jit
def _write(context: tl.tuple, column: tl.tensor, values: tl.tensor, keep: tl.tensor) -> None:
    _, out, kept, _, _, _, row_start, length, _ = context
    inside = column < length.to(column.dtype)
    tl.store(rows_next(out + row_start, column), tl.where(keep, values, tl.zeros_like(values)), inside)
    if present(kept):
        tl.store(rows_next(kept + row_start, column), keep, inside)


@Launcher
def _keep_largest(
    first: Size,
    adj: Data,
    out: Data,
    kept: Flags,
    row_mask: Flags,
    column_mask: Flags,
    edge_mask: Flags,
    all_rows: Size,
    rows: Size,
    columns: Size,
    k: Size,
    CHUNKS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    STREAMED: tl.constexpr,
    REGISTERS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out[i, j] = adj[i, j] if it is among the k largest allowed entries of row i, else 0."""
    row = program(first) * ROWS + tl.arange(0, ROWS)[None, :, None]
    length = tl.where(row < all_rows, columns, 0)
    real = is_real(row_mask, row, row < all_rows)
    context = adj, out, kept, column_mask, edge_mask, row // rows * columns, row * columns, length, real
    keep_top(_read, _write, context, columns, k, CHUNKS, LANES, STREAMED)


def keep_largest(
    adj: Tensor,
    k: int,
    row_mask: Tensor | None,
    column_mask: Tensor | None,
    edge_mask: Tensor | None,
    for_gradient: bool,
    out: Tensor,
    kept: Tensor | None,
) -> None:
    batch, rows, columns = adj.shape
    tile = row_tile(columns)
    programs = ceil_div(batch * rows, tile[1]) if columns else 0
    arguments = adj, out, kept, row_mask, column_mask, edge_mask, batch * rows, rows, columns, k
    _keep_largest(programs, *arguments, *tile, extent=adj.numel())


@Launcher
def _keep_marked(
    first: Size, values: Data, out: Data, kept: Flags, count: Size, BLOCK: tl.constexpr, WARPS: tl.constexpr
) -> None:
    """out = values where kept, else 0."""
    at, inside = span(program(first) * BLOCK, count, BLOCK)
    found, keep = tl.load(values + at, inside), tl.load(kept + at, inside)
    tl.store(out + at, tl.where(keep, found, tl.zeros_like(found)), inside)


def keep_marked(values: Tensor, kept: Tensor, out: Tensor) -> None:
    count = values.numel()
    _keep_marked(ceil_div(count, 1024), values, out, kept, count, 1024, 8, extent=count)
