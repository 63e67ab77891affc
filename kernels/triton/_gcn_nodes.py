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
    """An edge's weight is multiplied by degree^(-power / 2) for each of its ends."""

    mask: Flags
    degree: Wide  # null unless normalising
    min_degree: Real
    own_power: Option  # of the node that owns the sum
    other_power: Option


def describe_nodes(
    mask: Tensor | None, degree: Tensor | None, min_degree: float, normalize: int, by_source: bool = False
) -> Nodes:
    """`normalize` is also the target's power: 1 for D^-1/2 A D^-1/2, and 2 for D^-1 A."""
    target, source = normalize, normalize % 2
    if by_source:
        return Nodes(mask, degree if normalize else None, min_degree, source, target)
    return Nodes(mask, degree if normalize else None, min_degree, target, source)


@triton.jit
def _scale(nodes: Nodes, node: tl.tensor, inside: tl.tensor, power: Option) -> tl.tensor:
    """Of the clamped degree, and 0 for a degree of 0."""
    degree = tl.load(nodes.degree + node, inside & (power != 0), other=1.0)
    floor = tl.where(power != 0, nodes.min_degree, 0.0)
    degree = tl.where(degree < floor, floor, degree)
    scale = tl.where(degree == 0, 0.0, 1 / tl.sqrt(degree) if degree.dtype == tl.float64 else tl.rsqrt(degree))
    return tl.where(power == 2, scale * scale, scale)


@triton.jit
def own_scale(nodes: Nodes, node: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return _scale(nodes, node, inside, nodes.own_power)


@triton.jit
def other_scale(nodes: Nodes, node: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return _scale(nodes, node, inside, nodes.other_power)


@triton.jit
def degree_gradient(nodes: Nodes, node: tl.tensor, inside: tl.tensor, through_edges: tl.tensor) -> tl.tensor:
    """From the sum, over the edges that a node's degree scales, of each weight times its direct gradient."""
    degree = tl.load(nodes.degree + node, inside & present(nodes.degree), other=0.0)
    clamped = (degree == 0) | (degree < nodes.min_degree)
    return tl.where(clamped, 0.0, tl.where(nodes.own_power == 2, -1.0, -0.5) * through_edges / degree)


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
    """inner = grad · activation'(out), and bias_sums = Σ_i inner[i] over each group of rows."""
    blocks = tl.cdiv(channels, BLOCK)
    group = program(first) // blocks
    channel, channel_inside = span(program(first) % blocks * BLOCK, channels, BLOCK)
    total = tl.zeros((ROWS, BLOCK), inner.dtype.element_ty)
    for start in range(group * ROWS, rows, groups * ROWS):
        row, inside = span(start, rows, ROWS)
        real = is_real(mask, row, inside)
        gradient = widen(load_rows(grad, row, real, channel, channels))
        if activation != 0:
            value = widen(load_rows(out, row, real, channel, channels))
            smooth = gradient * tl.where(activation == TANH, 1 - value * value, value * (1 - value))
            gradient = tl.where(activation == RELU, tl.where(value <= 0, 0.0, gradient), smooth)
            store_rows(inner, row, inside, channel, channels, gradient)
        total += gradient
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
