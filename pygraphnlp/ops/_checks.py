"""Argument checks that the op families share. Every error names the argument."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from ._backends import HALVES

FLOATS = (torch.float32, torch.float64, *HALVES)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype that arithmetic on `dtype` is done in."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)`, without its microsecond when there is nothing to do."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def check_tensor(name: str, tensor: Any, like: Tensor | None = None) -> None:
    """A dense tensor, on the device of `like`."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
    if like is not None and not (tensor.is_cpu and like.is_cpu) and tensor.device != like.device:
        raise ValueError(f"{name} is on {tensor.device}, but the other arguments are on {like.device}")


def check_float(name: str, tensor: Any, like: Tensor | None = None) -> None:
    """Floating-point. Halves mix with float32, as autocast leaves them; float64 mixes with nothing."""
    check_tensor(name, tensor, like)
    dtype = tensor.dtype
    if dtype not in FLOATS:
        raise TypeError(f"{name} must be float32, float64, bfloat16 or float16, got {dtype}")
    if like is not None and (dtype is torch.float64) != (like.dtype is torch.float64):
        raise TypeError(f"{name} is {dtype}, but the other arguments are {like.dtype}")


def check_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")


def check_rank(name: str, tensor: Tensor, *layouts: str) -> None:
    """As many dimensions as one of `layouts`, which have a letter for each: "BND"."""
    rank = tensor.ndim
    for layout in layouts:
        if rank == len(layout):
            return
    expected = " or ".join(f"[{', '.join(layout)}]" for layout in layouts)
    raise ValueError(f"{name} must have shape {expected}, got {list(tensor.shape)}")


def as_indices(name: str, tensor: Any, like: Tensor | None = None) -> Tensor:
    """Contiguous int64."""
    check_tensor(name, tensor, like)
    if tensor.dtype not in INTEGERS:
        raise TypeError(f"{name} must hold integers, got {tensor.dtype}")
    return cast(tensor, torch.int64).contiguous()


def as_mask(name: str, mask: Tensor | None, shape: tuple[int, ...], like: Tensor) -> Tensor | None:
    """Contiguous booleans, from a mask of any dtype."""
    if mask is None:
        return None
    check_tensor(name, mask, like)
    check_shape(name, mask, shape)
    return cast(mask, torch.bool).contiguous()


def as_parameter(name: str, tensor: Tensor | None, shape: tuple[int, ...], like: Tensor) -> Tensor | None:
    """A small floating-point argument, contiguous and in the dtype that `like` accumulates in."""
    if tensor is None:
        return None
    check_float(name, tensor, like)
    check_shape(name, tensor, shape)
    return cast(tensor, accumulator(like.dtype)).contiguous()


def as_integer(name: str, value: Any, lowest: int = 0, highest: int = 2**63 - 1) -> int:
    """A Python integer, also from NumPy's or from a tensor of one."""
    if type(value) is not int:
        if isinstance(value, torch.SymInt):  # comparing it would tie an exported graph to a range of sizes
            return value  # type: ignore[return-value]
        try:
            value = operator.index(None if type(value) is bool else value)  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not lowest <= value <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}, got {value}")
    return value


def as_number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, Tensor) and value.requires_grad:
        raise TypeError(f"{name} must be a number, not a tensor that requires a gradient: it would get none")
    if not hasattr(value, "__float__") or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{name} must be a number, got {value!r}")
    return float(value)


def at_most(count: int, limit: int) -> int:
    """`min`, which for symbolic sizes must not tie a compiled graph to either answer."""
    if type(count) is type(limit) is int:
        return count if count < limit else limit
    return torch.sym_min(count, limit)
