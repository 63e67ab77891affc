"""A small layer's `x @ weight.T`, and all of its parameters' gradients in one launch.

torch's products take the host several times as long as a launch of ours, and there would be three of them.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Data, Flags, Launcher, Size, Wide, Width, address, program
from ._tiles import is_real, load_rows, multiply, present, product, product_terms, span, store_rows, widen

# Beyond these, the GPU takes longer than the host, and cuBLAS is the faster.
MOST_ROWS = 1 << 13
MOST_WORK = 1 << 30

ROWS = tl.constexpr(64)
STEP = tl.constexpr(32)
# The weight's gradient is a long sum with a small result, which is cut fine so that it still has many programs.
WEIGHT_TILE = tl.constexpr(32)
WEIGHT_STEP = tl.constexpr(64)
SUM_ROWS = tl.constexpr(256)
SUM_COLUMNS = tl.constexpr(16)
STAGES_AND_WARPS = 3, 4
_ROWS, _WEIGHT_TILE, _SUM_COLUMNS = ROWS.value, WEIGHT_TILE.value, SUM_COLUMNS.value


class Scores(NamedTuple):
    """GAT's, or all null."""

    att_src: Wide
    att_dst: Wide
    out: Wide  # [2,rows,H]: as sources, then as targets


class Sums(NamedTuple):
    """The gradients that are sums over the rows."""

    bias: Wide  # of `upstream`
    attention: Wide  # [2,H,C]: of `h`, times `score_gradients`
    score_gradients: Wide  # [2,rows,H]
    heads: Size


NO_SCORES, NO_SUMS = Scores(None, None, None), Sums(None, None, None, 1)


@Launcher
def _project(
    first: Size,
    h: Data,
    x: Data,
    weight: Data,
    scores: Scores,
    rows: Size,
    inputs: Width,
    outputs: Width,
    channels: Width,
    TERMS: tl.constexpr,
    BLOCK: tl.constexpr,
    STAGES: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """h = x @ weight.T, and score[i, head] = att[head] · h[i, head]. A program takes some rows of one head."""
    dtype: tl.constexpr = h.dtype.element_ty
    heads = tl.cdiv(outputs, channels)
    head = program(first) % heads
    row, inside = span(program(first) // heads * ROWS, rows, ROWS)
    end = tl.minimum((head + 1) * channels, outputs)
    as_source, as_target = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for block in range(tl.cdiv(channels, BLOCK)):
        column = head * channels + block * BLOCK + tl.arange(0, BLOCK)
        total = tl.zeros((ROWS, BLOCK), tl.float32)
        for start in range(0, inputs, STEP):
            place = start + tl.arange(0, STEP)
            left = load_rows(x, row, inside, place, inputs).to(dtype)
            total += product(left, tl.trans(load_rows(weight, column, column < end, place, inputs).to(dtype)), TERMS)
        rounded = total.to(dtype)
        tl.store(h + row[:, None] * outputs + column[None, :], rounded, inside[:, None] & (column < end)[None, :])
        if present(scores.out):
            as_source += tl.sum(multiply(widen(rounded), tl.load(scores.att_src + column, column < end, 0.0)[None]), 1)
            as_target += tl.sum(multiply(widen(rounded), tl.load(scores.att_dst + column, column < end, 0.0)[None]), 1)
    tl.store(scores.out + row * heads + head, as_source, inside & present(scores.out))
    tl.store(scores.out + (rows + row) * heads + head, as_target, inside & present(scores.out))


@triton.jit
def _differentiate_weight(
    tile: tl.tensor, grad: Data, x: Data, mask: Flags, out: Data, sizes: tl.tuple, TERMS: tl.constexpr
) -> None:
    rows, inputs, outputs = sizes
    across = tl.cdiv(inputs, WEIGHT_TILE)
    output, inside = span(tile // across * WEIGHT_TILE, outputs, WEIGHT_TILE)
    column = tile % across * WEIGHT_TILE + tl.arange(0, WEIGHT_TILE)
    total = tl.zeros((WEIGHT_TILE, WEIGHT_TILE), tl.float32)
    for start in range(0, rows, WEIGHT_STEP):
        row, exists = span(start, rows, WEIGHT_STEP)
        features = load_rows(x, row, exists, column, inputs).to(grad.dtype.element_ty)
        features = tl.where(is_real(mask, row, exists)[:, None], features, 0.0).to(grad.dtype.element_ty)
        total += product(tl.trans(load_rows(grad, row, exists, output, outputs)), features, TERMS)
    store_rows(out, output, inside, column, inputs, total)


@triton.jit
def _differentiate_input(
    tile: tl.tensor, grad: Data, weight: Data, out: Data, sizes: tl.tuple, TERMS: tl.constexpr
) -> None:
    rows, inputs, outputs = sizes
    across = tl.cdiv(inputs, ROWS)
    row, inside = span(tile // across * ROWS, rows, ROWS)
    column = tile % across * ROWS + tl.arange(0, ROWS)
    total = tl.zeros((ROWS, ROWS), tl.float32)
    for start in range(0, outputs, STEP):
        place, exists = span(start, outputs, STEP)
        right = load_rows(weight, place, exists, column, inputs).to(grad.dtype.element_ty)
        total += product(load_rows(grad, row, inside, place, outputs), right, TERMS)
    store_rows(out, row, inside, column, inputs, total)


@triton.jit
def _sum_columns(tile: tl.tensor, upstream: Data, h: Data, mask: Flags, sums: Sums, sizes: tl.tuple) -> None:
    """The bias's tiles come first, then those of att_src and att_dst."""
    rows, _, outputs = sizes
    across = tl.cdiv(outputs, SUM_COLUMNS)
    column, inside = span(tile % across * SUM_COLUMNS, outputs, SUM_COLUMNS)
    side, head = tile // across - 1, column // (outputs // sums.heads)
    matrix = upstream if side < 0 else h
    total = tl.zeros((SUM_ROWS, SUM_COLUMNS), tl.float32)
    for start in range(0, rows, SUM_ROWS):
        row, exists = span(start, rows, SUM_ROWS)
        scaled = exists[:, None] & inside[None, :] & (side >= 0)
        factor = tl.load(sums.score_gradients + (side * rows + row[:, None]) * sums.heads + head[None, :], scaled, 1.0)
        total += factor * widen(load_rows(matrix, row, is_real(mask, row, exists), column, outputs))
    tl.store(sums.bias + column, tl.sum(total, 0), inside & (side < 0))
    tl.store(sums.attention + side * outputs + column, tl.sum(total, 0), inside & (side >= 0))


@Launcher
def _project_backward(
    first: Size,
    grad: Data,
    upstream: Data,
    h: Data,
    x: Data,
    grad_x: Data,
    weight: Data,
    grad_weight: Data,
    mask: Flags,
    sums: Sums,
    weight_tiles: Size,
    sum_tiles: Size,
    rows: Size,
    inputs: Width,
    outputs: Width,
    TERMS: tl.constexpr,
    STAGES: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """grad_weight = grad.T @ x, the `sums`, and grad_x = grad @ weight, each in programs of its own."""
    tile, sizes = program(first), (rows, inputs, outputs)
    if tile < weight_tiles:
        _differentiate_weight(tile, grad, x, mask, grad_weight, sizes, TERMS)
    elif tile < weight_tiles + sum_tiles:
        _sum_columns(tile - weight_tiles, upstream, h, mask, sums, sizes)
    else:
        _differentiate_input(tile - weight_tiles - sum_tiles, grad, weight, grad_x, sizes, TERMS)


def is_small(x: Tensor, weight: Tensor) -> bool:
    outputs, inputs = weight.shape
    elements = x.numel()
    return elements <= MOST_ROWS * inputs and elements * outputs <= MOST_WORK and x.dtype is not torch.float64


def block_for(channels: int) -> int:
    return 64 if channels > 32 else 32 if channels > 16 else 16


def project_small(x: Tensor, weight: Tensor, h: Tensor, scores: Scores = NO_SCORES, channels: int = 64) -> None:
    """With scores, `channels` are a head's."""
    outputs, inputs = weight.shape
    rows, x_address, weight_address = x.numel() // inputs, x.data_ptr(), weight.data_ptr()
    aligned = not (x_address | weight_address | 2 * (inputs | outputs | channels)) & 15
    constants = product_terms(h), block_for(channels), *STAGES_AND_WARPS
    arguments = h.data_ptr(), x_address, weight_address, scores, rows, inputs, outputs, channels, *constants
    programs = -(-rows // _ROWS) * -(-outputs // channels)
    _project.launch(((h.dtype, x.dtype, weight.dtype), True, aligned, constants), programs, 0, arguments)


def project_small_backward(
    grad_h: Tensor,
    upstream: Tensor,
    h: Tensor,
    x: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    sums: Sums,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    outputs, inputs = weight.shape
    rows, dtype, x_dtype, weight_dtype = x.numel() // inputs, grad_h.dtype, x.dtype, weight.dtype
    upstream_address, x_address, weight_address = upstream.data_ptr(), x.data_ptr(), weight.data_ptr()
    aligned = not (upstream_address | x_address | weight_address | 2 * (inputs | outputs)) & 15
    weight_tiles = 0 if grad_weight is None else -(-outputs // _WEIGHT_TILE) * -(-inputs // _WEIGHT_TILE)
    sum_tiles = (3 if sums.attention else 1 if sums.bias else 0) * -(-outputs // _SUM_COLUMNS)
    programs = weight_tiles + sum_tiles + (0 if grad_x is None else -(-rows // _ROWS) * -(-inputs // _ROWS))
    constants = product_terms(grad_h), *STAGES_AND_WARPS
    variant = (dtype, dtype, dtype, x_dtype, x_dtype, weight_dtype, weight_dtype), True, aligned, constants
    pointers = grad_h.data_ptr(), upstream_address, h.data_ptr(), x_address, address(grad_x) or 0, weight_address
    arguments = address(grad_weight) or 0, address(mask), sums, weight_tiles, sum_tiles, rows, inputs, outputs
    if programs:
        _project_backward.launch(variant, programs, 0, pointers + arguments + constants)
