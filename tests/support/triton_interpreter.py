"""Runs kernels on the host, in Triton's interpreter."""

import dataclasses
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder

_DTYPES = {
    "*fp64": torch.float64,
    "*fp32": torch.float32,
    "*i64": torch.int64,
    "*u8": torch.uint8,
    "*u1": torch.bool,
}
_splat, _patch_language = builder.create_splat, interpreter._patch_lang


def _splat_keeping_booleans(kind: Any, scalar: TensorHandle) -> TensorHandle:
    """The interpreter gives a comparison its operands' dtype, which shows when a scalar is broadcast."""
    return _splat(kind, TensorHandle(scalar.data, tl.int1) if scalar.data.dtype == bool else scalar)


def _as_float64(x: TensorHandle) -> np.ndarray:
    is_bits = x.dtype == tl.bfloat16
    return ((x.data.astype(np.uint32) << 16).view(np.float32) if is_bits else x.data).astype(np.float64)


def _dot(a: TensorHandle, b: TensorHandle, total: TensorHandle, *options: Any) -> TensorHandle:
    """The interpreter's own multiplies bfloat16's bits as integers, and rounds equal rows differently."""
    return TensorHandle((_as_float64(a) @ _as_float64(b) + total.data).astype(np.float32), tl.float32)


def _xor_reduce(reduction: Any, inputs: tuple[Any, ...]) -> Any:
    """A sort is made of these, which the interpreter would do one element at a time."""
    assert reduction.combine_fn is tl.standard._xor_combine
    data = np.bitwise_xor.reduce(inputs[0].handle.data, reduction.axis, keepdims=reduction.keep_dims)
    return reduction.to_tensor(data, inputs[0].dtype)


def _patch_language_once() -> Any:
    """Patching again for each call of a helper would take most of the time."""
    scopes = {}

    def patch(function: Any) -> Any:
        package = function.__module__.partition(".")[0]
        if package not in scopes:
            scopes[package] = _patch_language(function)
        return scopes[package]

    return patch


def _typed(argument: Any, kind: Any) -> Any:
    """The interpreter takes types from values. These have the compiled kernel's."""
    if isinstance(kind, tuple):
        return type(argument)(*map(_typed, argument, kind))
    if kind.startswith("*") and isinstance(argument, int):
        pointer = tl.str_to_ty(kind, None)
        return tl.tensor(TensorHandle(np.array([argument], dtype=np.uint64), pointer), pointer)
    if kind.startswith("*"):
        return torch.empty(0, dtype=_DTYPES[kind]) if argument is None else argument.detach()
    if kind == "constexpr":
        return argument
    dtype = tl.str_to_ty(kind, None)
    assert isinstance(argument, (int, float) if dtype.is_floating() else int), "a GPU's launcher would refuse it"
    return tl.tensor(TensorHandle(np.array([argument], dtype=dtype.name.replace("fp", "float")), dtype), dtype)


def interpret(launcher: Any, variant: tuple[Any, ...], programs: int, first: int, args: tuple[Any, ...]) -> None:
    """Stands in for `Launcher.launch`."""
    function, arguments, signature = launcher.function, (first, *args), launcher._signature(variant)
    assert args[len(args) - len(variant[3]) :] == variant[3], "a GPU would run with the variant's constants"
    for position, divisor in launcher._divisors(variant).items():
        value = arguments[position]
        assert (value.data_ptr() if torch.is_tensor(value) else value or 0) % divisor == 0, (launcher.name, position)
    options = dataclasses.replace(builder.options, debug=True, sanitize_overflow=False)
    with (
        mock.patch.multiple(builder, create_splat=_splat_keeping_booleans, create_dot=_dot, options=options),
        mock.patch.object(interpreter, "_patch_lang", _patch_language_once()),
        mock.patch.object(interpreter.ReduceOps, "generic_reduce", _xor_reduce),
        np.errstate(all="ignore"),  # like a GPU, it works on lanes whose results are then discarded
    ):
        function[(programs,)](*map(_typed, arguments, signature.values()))
