"""Compiles and launches kernels.

Triton's own launch path inspects every argument on every call, which takes longer than a small kernel runs,
and compiles again whenever an integer becomes 1 or a multiple of 16. Here a kernel's annotations give its
signature, so only dtypes, constants and the alignment of feature rows choose a compilation.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.compiler import ASTSource

MAX_PROGRAMS = 2**31 - 1


def _annotation(name: str) -> Any:
    # Triton lets a kernel name only classes that are its own.
    return type(name, (), {"__module__": tl.__name__})


# The first Data sets the wide dtype: float64 if it is that, else float32. Other pointers may be given None or
# an empty tensor, and are then null.
Data: Any = _annotation("Data")  # a pointer of any dtype
Wide: Any = _annotation("Wide")  # a pointer of the wide dtype
Scratch: Any = _annotation("Scratch")  # the same to a whole allocation, which is therefore aligned
Flags: Any = _annotation("Flags")  # a pointer to booleans
Bytes: Any = _annotation("Bytes")  # a pointer to uint8
Indices: Any = _annotation("Indices")  # a pointer to int64
Size: Any = _annotation("Size")  # an int64
Width: Any = _annotation("Width")  # the Size of a feature row; whole 16-byte words are read by the word
Option: Any = _annotation("Option")  # an int32
Real: Any = _annotation("Real")  # a scalar of the wide dtype

_FIXED_TYPES = {Flags: "*u1", Bytes: "*u8", Indices: "*i64", Size: "i64", Width: "i64", Option: "i32"}
_POINTERS = {
    torch.float64: "*fp64",
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.int64: "*i64",
    torch.int32: "*i32",
    torch.int16: "*i16",
    torch.bool: "*u1",
}


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def wide_dtype(like: Tensor) -> torch.dtype:
    return torch.float64 if like.dtype is torch.float64 else torch.float32


def scratch(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=wide_dtype(like))


def _type_of(annotation: Any, wide: str) -> Any:
    if issubclass(annotation, tuple):
        return annotation(*[_type_of(field, wide) for field in annotation.__annotations__.values()])
    return {**_FIXED_TYPES, Wide: wide, Scratch: wide, Real: wide[1:]}[annotation]


class Launcher:
    """Decorates a kernel, which is then called with a number of programs and its arguments after the first.

    That first one is the number of the launch's first program: see `program`. Constants come last; `WARPS`
    and `STAGES` among them also set Triton's options. Named tuples may group arguments other than `Data`.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = triton.jit(function)
        self.name = function.__name__
        self._annotations = {
            name: kind for name, kind in function.__annotations__.items() if name != "return"
        }
        kinds = list(self._annotations.values())[1:]
        self._data = [position for position, kind in enumerate(kinds) if kind is Data]
        self._width = kinds.index(Width) if Width in kinds else None
        self._constants = slice(kinds.index(tl.constexpr), None)
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def variant(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """All that a compilation depends on: the dtypes, whether rows are aligned, and the constants."""
        first = args[self._data[0]]
        addresses = 0 if self._width is None else args[self._width] * first.itemsize
        dtypes = []
        for position in self._data:
            addresses |= args[position].data_ptr()
            dtypes.append(args[position].dtype)
        aligned = self._width is not None and not addresses & 15 and dtypes[0] is not torch.float64
        return tuple(dtypes), aligned, args[self._constants]

    def _signature(self, dtypes: tuple[torch.dtype, ...]) -> dict[str, Any]:
        wide, data = "*fp64" if dtypes[0] is torch.float64 else "*fp32", iter(dtypes)
        return {
            name: "constexpr"
            if kind is tl.constexpr
            else _POINTERS[next(data)]
            if kind is Data
            else _type_of(kind, wide)
            for name, kind in self._annotations.items()
        }

    def compile(self, variant: tuple[Any, ...], target: Any = None) -> Any:
        dtypes, aligned, values = variant
        constants = dict(zip(list(self._annotations)[-len(values) :], values, strict=True))
        divisors = {Scratch: 16} | ({Data: 16, Width: 16 // dtypes[0].itemsize} if aligned else {})
        attributes = {
            (position,): [["tt.divisibility", divisors[kind]]]
            for position, kind in enumerate(self._annotations.values())
            if kind in divisors
        }
        options = {
            "num_warps": constants["WARPS"],
            "num_stages": constants.get("STAGES", 1),
            "debug": True,  # keeps device asserts
            "sanitize_overflow": False,
            "enable_fp_fusion": True,
        }
        source = ASTSource(self.function, self._signature(dtypes), constants, attributes)
        return triton.compile(source, target, options)

    def __call__(self, programs: int, *args: Any) -> None:
        first = 0
        while first < programs:
            self.launch(min(programs - first, MAX_PROGRAMS), first, args)
            first += MAX_PROGRAMS

    def _launch_compiled(self, programs: int, first: int, args: tuple[Any, ...]) -> None:
        device = torch._C._cuda_getDevice()
        key = device, self.variant(args)
        kernel = self._compiled.get(key)
        if kernel is None:
            kernel = self._compiled[key] = self.compile(key[1])
        stream = torch._C._cuda_getCurrentRawStream(device)
        kernel.run(
            programs, 1, 1, stream, kernel.function, kernel.packed_metadata, None, None, None, first, *args
        )

    def _interpret(self, programs: int, first: int, args: tuple[Any, ...]) -> None:
        from ._interpreter import interpret

        interpret(self.function, programs, (first, *args), self._signature(self.variant(args)[0]))

    launch = _interpret if triton.knobs.runtime.interpret else _launch_compiled


@triton.jit
def program(first: Size) -> tl.tensor:
    """This program's number, as an int64 so that every offset made from it is one."""
    return first + tl.program_id(0).to(tl.int64)
