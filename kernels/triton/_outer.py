"""Sums over k of a function of `a[i, k]` and `b[k, j]`, for functions that tensor cores cannot compute.

Triton lays threads along a tensor's last axes. Shaped [k, rows / DOWN, columns / ACROSS, DOWN, ACROSS], the
work gives each thread every k and a patch of the result, so it uses each number it fetches several times.
"""

import triton
import triton.language as tl

DOWN = tl.constexpr(16)


@triton.jit
def zeros(ROWS: tl.constexpr, COLUMNS: tl.constexpr, dtype: tl.constexpr, WARPS: tl.constexpr) -> tl.tensor:
    ACROSS: tl.constexpr = WARPS * 32 // DOWN
    return tl.zeros((ROWS // DOWN, COLUMNS // ACROSS, DOWN, ACROSS), dtype)


@triton.jit
def spread_rows(a: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.trans(a), (a.shape[1], a.shape[0] // DOWN, DOWN))[:, :, None, :, None]


@triton.jit
def spread_columns(b: tl.tensor, WARPS: tl.constexpr) -> tl.tensor:
    ACROSS: tl.constexpr = WARPS * 32 // DOWN
    return tl.reshape(b, (b.shape[0], b.shape[1] // ACROSS, ACROSS))[:, None, :, None, :]


@triton.jit
def as_patches(tile: tl.tensor, WARPS: tl.constexpr) -> tl.tensor:
    ACROSS: tl.constexpr = WARPS * 32 // DOWN
    return tl.permute(tl.reshape(tile, (tile.shape[0] // DOWN, DOWN, tile.shape[1] // ACROSS, ACROSS)), 0, 2, 1, 3)


@triton.jit
def patch_grids(TILE: tl.constexpr, WARPS: tl.constexpr) -> tl.tuple:
    """Each entry's row and column in a square tile."""
    ACROSS: tl.constexpr = WARPS * 32 // DOWN
    row = tl.arange(0, TILE // DOWN)[:, None, None, None] * DOWN + tl.arange(0, DOWN)[None, None, :, None]
    column = tl.arange(0, TILE // ACROSS)[None, :, None, None] * ACROSS + tl.arange(0, ACROSS)[None, None, None, :]
    return row, column


@triton.jit
def in_patches(start: tl.tensor, offset: tl.tensor) -> tl.tensor:
    """`start + offset`, with threads spread over a patch's place before the patch. See `rows_next`."""
    pointers = start + offset
    return tl.max_contiguous(pointers, (1, 1, max(offset.shape[2], 2), max(offset.shape[3], 2)))


@triton.jit
def patch_max(patches: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(tl.max(tl.max(patches, 0), 0), 1), 0)


@triton.jit
def as_tile(patches: tl.tensor) -> tl.tensor:
    ROWS: tl.constexpr = patches.shape[0] * DOWN
    return tl.reshape(tl.permute(patches, 0, 2, 1, 3), (ROWS, patches.shape[1] * patches.shape[3]))
