"""Points divided by their lengths, for cosine: x̂ = x / |x|, and 0 for 0. Its gradient is (g - (g·x̂) x̂) / |x|."""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from ._gram import finite
from ._launch import Data, Launcher, Scratch, Size, Width, ceil_div, program, scratch
from ._tiles import load_rows, root, span, store_rows, widen

COSINE = tl.constexpr(0)  # as a kernel's `p`
TILE = 4, 256, 4  # ROWS, STEP and WARPS


@Launcher
def _normalise(
    first: Size,
    x: Data,
    units: Scratch,
    inverse_lengths: Scratch,
    rows: Size,
    width: Width,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """units[i] = x[i] / |x[i]|"""
    row, inside = span(program(first) * ROWS, rows, ROWS)
    largest = tl.zeros((ROWS, STEP), units.dtype.element_ty)
    for start in range(0, width, STEP):
        largest = tl.maximum(largest, tl.abs(widen(load_rows(x, row, inside, start + tl.arange(0, STEP), width))))
    size = tl.max(largest, 1)
    # A power of two that keeps the squares in range, and rounds nothing.
    if largest.dtype == tl.float64:
        unit = tl.where(size < 2.0**-400, 2.0**600, tl.where(size > 2.0**400, 2.0**-600, tl.full((), 1, tl.float64)))
    else:
        unit = tl.where(size < 2.0**-45, 2.0**90, tl.where(size > 2.0**45, 2.0**-90, 1.0))
    squares = tl.zeros_like(largest)
    for start in range(0, width, STEP):
        values = widen(load_rows(x, row, inside, start + tl.arange(0, STEP), width)) * unit[:, None]
        squares += values * values
    length = root(tl.sum(squares, 1))
    inverse = tl.where(length == 0, 0.0, 1 / length)
    tl.store(inverse_lengths + row, inverse * unit, inside)
    for start in range(0, width, STEP):
        channel = start + tl.arange(0, STEP)
        values = widen(load_rows(x, row, inside, channel, width)) * unit[:, None]
        store_rows(units, row, inside, channel, width, values * inverse[:, None])


@Launcher
def _carry_back(
    first: Size,
    out: Data,
    grad: Scratch,
    units: Scratch,
    inverse_lengths: Scratch,
    rows: Size,
    width: Width,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out = (grad - (grad · units) units) / |x|

    A NaN or infinite point that matters has a NaN gradient already, so the point itself can count as 0.
    """
    row, inside = span(program(first) * ROWS, rows, ROWS)
    products = tl.zeros((ROWS, STEP), units.dtype.element_ty)
    for start in range(0, width, STEP):
        channel = start + tl.arange(0, STEP)
        products += load_rows(grad, row, inside, channel, width) * finite(load_rows(units, row, inside, channel, width))
    radial, inverse = tl.sum(products, 1)[:, None], finite(tl.load(inverse_lengths + row, inside, other=0.0))[:, None]
    for start in range(0, width, STEP):
        channel = start + tl.arange(0, STEP)
        along = radial * finite(load_rows(units, row, inside, channel, width))
        store_rows(out, row, inside, channel, width, (load_rows(grad, row, inside, channel, width) - along) * inverse)


class Directions(NamedTuple):
    units: Tensor  # [B,N,D], in the wide dtype
    inverse_lengths: Tensor  # [B·N]

    def carry_back(self, grad: Tensor, out: Tensor) -> None:
        """Writes the points' gradient, from that of `units`."""
        rows = len(self.inverse_lengths)
        _carry_back(ceil_div(rows, TILE[0]), out, grad, *self, rows, out.shape[2], *TILE)


def directions(x: Tensor) -> Directions:
    rows = x.shape[0] * x.shape[1]
    found = Directions(scratch(x, *x.shape), scratch(x, rows))
    _normalise(ceil_div(rows, TILE[0]), x, *found, rows, x.shape[2], *TILE)
    return found
