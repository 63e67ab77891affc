"""The linear-chain CRF: decoding, likelihood and marginals.

Every kernel starts with the same five inputs: emissions `[B,T,K]` and mask `[B,T]` with any strides but K's,
and contiguous transitions `[K,K]`, start `[K]` and end `[K]`.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..reference.crf import REDUCTIONS
from . import _torch
from ._backends import HALVES, Backend, select
from ._checks import INTEGERS, as_integer, as_parameter, cast, check_float, check_rank, check_shape, check_tensor
from ._crf_onnx import viterbi_for_onnx
from ._library import Kernel, backward_in_python, needs_gradient, onnx_forms, public_op

Inputs = tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]

MOST_PATHS = 2**24
_TRELLIS_SLACK = 16  # as in csrc/crf/likelihood.cpp


@Kernel
def crf_best_paths(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    validate: bool,
    n: int | None,
) -> tuple[Tensor, Tensor]:
    """Tags and scores. With no `n`, those of the best path, without a dimension for the rank."""
    batch, length, _ = emissions.shape
    paths = (batch,) if n is None else (batch, n)
    return emissions.new_empty(size=(*paths, length), dtype=torch.int64), transitions.new_empty(size=paths)


@Kernel
def crf_forward(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    tags: Tensor,
    ignore_index: int | None,
    reduction: int,  # an index into REDUCTIONS
    batch_first: bool,
    validate: bool,
    for_gradient: bool,
) -> tuple[Tensor, Tensor]:
    """The log-likelihoods and, for the gradient, the trellis, which is written only for real steps."""
    batch, length, count = emissions.shape
    if not batch_first:
        batch, length = length, batch
    trellis_size = 2 * length * count + _TRELLIS_SLACK if for_gradient else 0
    return transitions.new_empty(size=() if reduction else (batch,)), transitions.new_empty(batch, trellis_size)


@Kernel
def crf_backward(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    tags: Tensor,
    ignore_index: int | None,
    reduction: int,
    batch_first: bool,
    trellis: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the first four."""
    count = emissions.shape[2]
    ends = transitions.new_empty(count), transitions.new_empty(count)
    return _empty_in_layout_of(emissions, emissions.dtype), torch.empty_like(transitions), *ends


@Kernel
def crf_posteriors(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    validate: bool,
) -> Tensor:
    return _empty_in_layout_of(emissions, transitions.dtype)


def _empty_in_layout_of(emissions: Tensor, dtype: torch.dtype) -> Tensor:
    """Time-major if `emissions` is, which spares whoever transposed it a copy on the way back."""
    batch, length, count = emissions.shape
    row_stride, position_stride, _ = emissions.stride()
    if row_stride < position_stride:
        return emissions.new_empty_strided((batch, length, count), (count, batch * count, 1), dtype=dtype)
    return emissions.new_empty(size=(batch, length, count), dtype=dtype)


def _save_likelihood(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:6], output[1])
    ctx.options = inputs[6:9]


def _likelihood_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    *inputs, trellis = ctx.saved_tensors
    return crf_backward(*inputs, *ctx.options, trellis, grad)


def crf_posteriors_backward(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the first four, through the reference."""
    absent = transitions.new_zeros(len(transitions))
    if not emissions.numel():  # the reference would still walk an empty batch's whole length
        return emissions.new_zeros(emissions.shape), transitions.new_zeros(transitions.shape), absent, absent.clone()
    scores = [absent if x is None else x for x in (emissions, transitions, start, end)]
    gradients = _torch.vector_jacobian_product(partial(reference.crf_marginals, mask=mask), scores, grad)
    return tuple(gradient.clone(memory_format=torch.contiguous_format) for gradient in gradients)  # type: ignore[return-value]


def _empty_gradients(emissions: Tensor, transitions: Tensor, *_: Tensor | None) -> tuple[Tensor, ...]:
    ends = (transitions.new_empty(transitions.shape[0]) for _ in range(2))
    return emissions.new_empty(emissions.shape), transitions.new_empty(transitions.shape), *ends


# An op of its own, or compilers would unroll the reference's loop for one length.
_posteriors_gradients = backward_in_python(crf_posteriors_backward, _empty_gradients)


def _posteriors_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    return _posteriors_gradients(*ctx.saved_tensors, grad)


crf_forward.register_gradient(_save_likelihood, _likelihood_backward)
crf_best_paths.register_no_gradient()
crf_posteriors.register_gradient(lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:5]), _posteriors_backward)


def _are_ready(emissions: Tensor, count: int, transitions: Any, start: Any, end: Any) -> bool:
    """Whether these are a layer's parameters as kernels take them: quicker than checking each in turn."""
    return (
        type(transitions) is type(start) is type(end) is torch.nn.Parameter
        and emissions.dtype is transitions.dtype is start.dtype is end.dtype is torch.float32
        and emissions.device == transitions.device == start.device == end.device
        and transitions.shape == (count, count)
        and start.shape == end.shape == (count,)
        and transitions.is_contiguous()
        and start.is_contiguous()
        and end.is_contiguous()
    )


def prepare_inputs(
    emissions: Tensor, transitions: Tensor, start: Tensor | None, end: Tensor | None, mask: Tensor | None
) -> tuple[Backend, Inputs]:
    """Checks the five inputs, and brings them to the form that the chosen back end reads."""
    check_float("emissions", emissions)
    check_rank("emissions", emissions, "BTK")
    batch, length, count = emissions.shape
    if count == 0:
        raise ValueError(f"emissions must score at least one tag, got shape {list(emissions.shape)}")
    if not _are_ready(emissions, count, transitions, start, end):
        check_tensor("transitions", transitions)
        transitions = as_parameter("transitions", transitions, (count, count), emissions)  # type: ignore[assignment]
        start = as_parameter("start", start, (count,), emissions)
        end = as_parameter("end", end, (count,), emissions)
    if mask is not None:
        check_tensor("mask", mask, emissions)
        check_shape("mask", mask, (batch, length))
        if mask.dtype is not torch.uint8:
            mask = cast(mask, torch.bool)
    backend = select("crf", emissions)
    if emissions.stride(2) != 1 or (emissions.dtype in HALVES and not backend.reads_halves):
        emissions = backend.prepare(emissions)
    return backend, (emissions, transitions, start, end, mask)


def swap_batch_and_time(inputs: Inputs) -> Inputs:
    """Views of time-major inputs as batch-major ones."""
    emissions, transitions, start, end, mask = inputs
    return emissions.transpose(0, 1), transitions, start, end, None if mask is None else mask.t()


def _as_tags(tags: Tensor, emissions: Tensor) -> Tensor:
    check_tensor("tags", tags, emissions)
    if tags.dtype not in INTEGERS:
        raise TypeError(f"tags must hold integers, got {tags.dtype}")
    check_shape("tags", tags, emissions.shape[:2])
    return cast(tags, torch.int64)


def _require(holds: Tensor, message: str, validate: bool) -> None:
    """A kernel's check of values, for the reference."""
    if torch.compiler.is_compiling() or _torch.in_torch_func() or type(holds) is not Tensor:
        return  # the values cannot be read; a bad tag still fails as an index
    if holds.is_cuda and (not validate or torch.cuda.is_current_stream_capturing()):
        _torch.assert_async(holds.all(), message)
    elif not holds.all():
        raise ValueError(message)


def _require_steps(mask: Tensor | None, validate: bool) -> None:
    if validate and mask is not None:
        _require(mask.any(1), "mask of the first timestep must all be on, unless a later one is", validate)


def _real_positions(inputs: Inputs, tags: Tensor, ignore_index: int | None, validate: bool) -> Tensor:
    count, mask = inputs[0].shape[2], inputs[4]
    real = torch.ones_like(tags, dtype=torch.bool) if ignore_index is None else tags != ignore_index
    real = real if mask is None else real.logical_and(mask)
    in_range = (tags >= 0) & (tags < count)
    _require(in_range | ~real, "tags must be in [0, number of tags) at real positions", validate)
    return real


@public_op
def crf_viterbi(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
    validate: bool = False,
) -> tuple[Tensor, Tensor]:
    """The best path, by Viterbi's algorithm. The lowest tag wins a tie.

    Args:
        emissions: `[B,T,K]`, each tag's score at each position.
        transitions: `[K,K]`; `[i, j]` scores tag i followed by tag j.
        start, end: `[K]`, the scores of the first and last tags.
        mask: `[B,T]`, non-zero at real positions. The others are skipped wherever they stand.
        validate: Makes a mask row with nothing on a ValueError. That costs a GPU one sync.

    Returns:
        Tags `[B,T]`, -1 where masked, and scores `[B]`, which carry no gradient. A row that has no path gets tags
        of -1 and a score of -inf.
    """
    backend, inputs = prepare_inputs(emissions, transitions, start, end, mask)
    if backend.is_reference:
        _require_steps(mask, validate)
        return reference.crf_viterbi(*inputs)
    return crf_best_paths(*inputs, validate, None)


onnx_forms["crf_viterbi"] = viterbi_for_onnx


@public_op
def crf_nbest(
    emissions: Tensor,
    transitions: Tensor,
    n: int,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
    validate: bool = False,
) -> tuple[Tensor, Tensor]:
    """The `n` best paths, best first.

    Args:
        emissions: `[B,T,K]`, each tag's score at each position.
        transitions: `[K,K]`; `[i, j]` scores tag i followed by tag j.
        n: How many paths.
        start, end: `[K]`, the scores of the first and last tags.
        mask: `[B,T]`, non-zero at real positions. The others are skipped wherever they stand.
        validate: Makes a mask row with nothing on a ValueError. That costs a GPU one sync.

    Returns:
        Tags `[B,n,T]` and scores `[B,n]`, each as in `crf_viterbi`.
    """
    backend, inputs = prepare_inputs(emissions, transitions, start, end, mask)
    n = as_integer("n", n, 0, MOST_PATHS)
    if backend.is_reference:
        _require_steps(mask, validate)
        return reference.crf_nbest(inputs[0], inputs[1], n, *inputs[2:])
    return crf_best_paths(*inputs, validate, n)


@public_op
def crf_log_likelihood(
    emissions: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
    ignore_index: int | None = None,
    reduction: str = "none",
    batch_first: bool = True,
    validate: bool = False,
) -> Tensor:
    """The log-probability of `tags`.

    Args:
        emissions: `[B,T,K]`, each tag's score at each position.
        tags: `[B,T]`.
        transitions: `[K,K]`; `[i, j]` scores tag i followed by tag j.
        start, end: `[K]`, the scores of the first and last tags.
        mask: `[B,T]`, non-zero at real positions. The others are skipped wherever they stand.
        ignore_index: A tag that masks its position.
        reduction: "none", "sum", "mean" over sequences, or "token_mean".
        batch_first: If False, emissions, tags and mask all start with `[T,B]`.
        validate: Makes a mask row with nothing on a ValueError, and a tag out of range one on a GPU too, where
            it is otherwise a device assert. That costs a GPU one sync.

    Returns:
        `[B]`, or a scalar with a reduction.
    """
    backend, inputs = prepare_inputs(emissions, transitions, start, end, mask)
    tags = _as_tags(tags, emissions)
    if ignore_index is not None:
        ignore_index = as_integer("ignore_index", ignore_index, -(2**63))
    if reduction not in REDUCTIONS:
        raise ValueError(f"invalid reduction: {reduction}")
    if not backend.is_reference:
        options = ignore_index, REDUCTIONS.index(reduction), batch_first, validate
        return crf_forward(*inputs, tags, *options, needs_gradient(*inputs[:4]))[0]

    if not batch_first:
        inputs, tags = swap_batch_and_time(inputs), tags.t()
    _require_steps(inputs[4], validate)
    real = _real_positions(inputs, tags, ignore_index, validate)
    return reference.crf_log_likelihood(inputs[0], tags, *inputs[1:4], real, reduction)


def path_score(
    emissions: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    ignore_index: int | None,
) -> Tensor:
    """`[B]`: the sum of the scores along `tags`. With no loop to fuse, it needs no kernel."""
    _, inputs = prepare_inputs(emissions, transitions, start, end, mask)
    tags = _as_tags(tags, emissions)
    real = _real_positions(inputs, tags, ignore_index, validate=True)
    return reference.crf_path_score(inputs[0], tags, *inputs[1:4], real)


@public_op
def crf_marginals(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
    validate: bool = False,
) -> Tensor:
    """The probability of each tag at each position.

    Args:
        emissions: `[B,T,K]`, each tag's score at each position.
        transitions: `[K,K]`; `[i, j]` scores tag i followed by tag j.
        start, end: `[K]`, the scores of the first and last tags.
        mask: `[B,T]`, non-zero at real positions. The others are skipped wherever they stand.
        validate: Makes a mask row with nothing on a ValueError. That costs a GPU one sync.

    Returns:
        `[B,T,K]`, with 0 where masked or in a row with no path.
    """
    backend, inputs = prepare_inputs(emissions, transitions, start, end, mask)
    if backend.is_reference:
        _require_steps(mask, validate)
        return reference.crf_marginals(*inputs)
    return crf_posteriors(*inputs, validate)
