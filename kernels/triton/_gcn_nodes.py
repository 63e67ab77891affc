"""GCN's work on each node, whatever form the graph has."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ._launch import (
    Data,
    Flags,
    Launcher,
    Option,
    Real,
    Scratch,
    Size,
    Wide,
    Width,
    ceil_div,
    program,
    scratch,
)
from ._tiles import is_real, load_rows, present, span, store_rows, sum_over_rows, widen

RELU = tl.constexpr(1)
TANH = tl.constexpr(2)
SIGMOID = tl.constexpr(3)


class Nodes(NamedTuple):
    mask: Flags
    degree: Wide  # null unless normalising
    min_degree: Real


@triton.jit
def node_scale(nodes: Nodes, node: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """One over the root of the clamped degree; 0 for a degree of 0, and 1 if not normalising."""
    degree = tl.load(nodes.degree + node, inside & present(nodes.degree), other=1.0)
    floor = tl.where(present(nodes.degree), nodes.min_degree, 0.0)
    degree = tl.where(degree < floor, floor, degree)
    return tl.where(degree == 0, 0.0, 1 / tl.sqrt(degree) if degree.dtype == tl.float64 else tl.rsqrt(degree))


@triton.jit
def degree_gradient(nodes: Nodes, node: tl.tensor, inside: tl.tensor, through_edges: tl.tensor) -> tl.tensor:
    """From the sum, over the edges at either end of a node, of each weight times its direct gradient."""
    degree = tl.load(nodes.degree + node, inside & present(nodes.degree), other=0.0)
    clamped = (degree == 0) | (degree < nodes.min_degree)
    return tl.where(clamped, 0.0, -0.5 * through_edges / degree)


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    # Near 0, where the exponential form cancels, Lambert's continued fraction.
    square = x * x
    near = x * (((square + 378) * square + 17325) * square + 135135)
    near /= ((28 * square + 3150) * square + 62370) * square + 135135
    return tl.where(square < 0.25, near, 1 - 2 / (tl.exp(2 * x) + 1))


@triton.jit
def finish(
    total: tl.tensor, real: tl.tensor, bias: Wide, channel: tl.tensor, channels: Size, activation: Option
) -> tl.tensor:
    total += tl.load(bias + channel, (channel < channels) & present(bias), other=0.0)
    if activation == RELU:
        total = tl.where(total < 0, 0.0, total)
    elif activation == TANH:
        total = _tanh(total)
    elif activation == SIGMOID:
        total = 1 / (1 + tl.exp(-total))
    return tl.where(real[:, None], total, 0.0)


@Launcher
def _through_activation(
    first: Size,
    grad: Data,
    out: Data,
    inner: Scratch,
    bias_sums: Scratch,
    mask: Flags,
    rows: Size,
    groups: Size,
    channels: Width,
    activation: Option,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    blocks = tl.cdiv(channels, BLOCK)
    group = program(first) // blocks
    channel, channel_inside = span(program(first) % blocks * BLOCK, channels, BLOCK)
    total = tl.zeros((ROWS, BLOCK), inner.dtype.element_ty)
    for start in range(group * ROWS, rows, groups * ROWS):
        row, inside = span(start, rows, ROWS)
        real = is_real(mask, row, inside)
        slope = widen(load_rows(grad, row, real, channel, channels))
        if activation != 0:
            value = widen(load_rows(out, row, real, channel, channels))
            smooth = slope * tl.where(activation == TANH, 1 - value * value, value * (1 - value))
            slope = tl.where(activation == RELU, tl.where(value <= 0, 0.0, slope), smooth)
            store_rows(inner, row, inside, channel, channels, slope)
        total += slope
    tl.store(bias_sums + group * channels + channel, tl.sum(total, 0), channel_inside & present(bias_sums))


def inner_gradient(
    grad: Tensor, out: Tensor | None, mask: Tensor | None, activation: int, grad_bias: Tensor | None
) -> Tensor:
    """The gradient before the activation, which is only right for real nodes. Also fills any `grad_bias`."""
    if out is None and grad_bias is None:
        return grad
    batch, nodes, channels = grad.shape
    inner = None if out is None else scratch(grad, batch, nodes, channels)

    def launch(sums: Tensor | None, groups: int, rows: int, block: int) -> None:
        arguments = grad, grad if out is None else out, inner, sums, mask, batch * nodes, groups, channels
        programs = groups * ceil_div(channels, block)
        _through_activation(programs, *arguments, activation, rows, block, 8, extent=grad.numel())

    sum_over_rows(launch, batch * nodes, channels, 1, grad_bias)
    return grad if inner is None else inner
