"""Compiles and launches kernels.

Triton's own launch path inspects every argument on every call, which takes longer than a small kernel runs,
and compiles again whenever an integer becomes 1 or a multiple of 16. Here a kernel's annotations give its
signature, so only dtypes, constants and the alignment of feature rows choose a compilation.
"""

import inspect
import math
import threading
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.compiler import ASTSource

from pygraphnlp.ops._torch import current_device, current_stream

from ._fit import compile_to_fit

MAX_PROGRAMS = 2**31 - 1
# A launch this small takes the host longer than the GPU, so repeating work in each program to save one pays.
FEW_PROGRAMS = 512
# Leaves room in an int32 for sums of two offsets, and for the lanes of a tile that overhang an array.
NARROW_BELOW = 2**30

# Triton loads a kernel in steps that release the GIL, and unloads it when a second compilation replaces it.
_loading = threading.Lock()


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
Size: Any = _annotation("Size")  # an int64, or an int32 in a launch of small extent
Width: Any = _annotation("Width")  # the Size of a feature row; whole 16-byte words are read by the word
Option: Any = _annotation("Option")  # an int32
Real: Any = _annotation("Real")  # a scalar of the wide dtype

_FIXED_TYPES = {Flags: "*u1", Bytes: "*u8", Indices: "*i64", Option: "i32", tl.constexpr: "constexpr"}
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
    # Naming the dtype costs torch's argument parser a microsecond.
    return like.new_empty(*shape) if like.itemsize > 2 else like.new_empty(*shape, dtype=torch.float32)


def _type_of(annotation: Any, types: dict[Any, str]) -> Any:
    if issubclass(annotation, tuple):
        return annotation(*[types[field] for field in annotation.__annotations__.values()])
    return types[annotation]


class Launcher:
    """Decorates a kernel, which is then called with a number of programs and its arguments after the first.

    That first one is the number of the launch's first program: see `program`. Constants come last; `WARPS`,
    `STAGES` and `REGISTERS` among them set Triton's options. Named tuples may group arguments but `Data`.

    A call's `extent` bounds its sizes and offsets. A small one gets 32-bit arithmetic, in half the registers.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = triton.jit(function)
        self.name = function.__name__
        self._annotations = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
        kinds = list(self._annotations.values())[1:]
        self._data = [position for position, kind in enumerate(kinds) if kind is Data]
        self._widths = [position for position, kind in enumerate(kinds) if kind is Width]
        self._constants = slice(kinds.index(tl.constexpr), None)
        self._loaded: dict[tuple[Any, ...], Callable[..., None]] = {}

    def variant(self, args: tuple[Any, ...], extent: float) -> tuple[Any, ...]:
        """All that a compilation depends on: dtypes, 32-bit sizes, aligned rows, and the constants."""
        addresses, dtypes = 0 if self._widths else 1, []
        for position in self._widths:
            addresses |= args[position] * args[self._data[0]].itemsize
        for position in self._data:
            addresses |= args[position].data_ptr()
            dtypes.append(args[position].dtype)
        aligned = not addresses & 15 and dtypes[0] is not torch.float64
        return tuple(dtypes), extent < NARROW_BELOW, aligned, args[self._constants]

    def _signature(self, variant: tuple[Any, ...]) -> dict[str, Any]:
        dtypes, narrow, _, _ = variant
        real, size = "fp64" if dtypes[0] is torch.float64 else "fp32", "i32" if narrow else "i64"
        types = _FIXED_TYPES | {Real: real, Wide: f"*{real}", Scratch: f"*{real}", Size: size, Width: size}
        data = iter(dtypes)
        return {
            name: _POINTERS[next(data)] if kind is Data else _type_of(kind, types)
            for name, kind in self._annotations.items()
        }

    def _divisors(self, variant: tuple[Any, ...]) -> dict[int, int]:
        """What the compiler is promised that some arguments are multiples of, by position."""
        dtypes, _, aligned, _ = variant
        by_kind = {Scratch: 16} | ({Data: 16, Width: 16 // dtypes[0].itemsize} if aligned else {})
        return {position: by_kind[kind] for position, kind in enumerate(self._annotations.values()) if kind in by_kind}

    def compile(self, variant: tuple[Any, ...], target: Any = None) -> Any:
        values = variant[3]
        constants = dict(zip(list(self._annotations)[-len(values) :], values, strict=True))
        attributes = {(at,): [["tt.divisibility", divisor]] for at, divisor in self._divisors(variant).items()}
        options = {
            "num_warps": constants["WARPS"],
            "num_stages": constants.get("STAGES", 1),
            "maxnreg": constants.get("REGISTERS"),
            "debug": True,  # keeps device asserts
            "sanitize_overflow": False,
            "enable_fp_fusion": True,
        }
        source = ASTSource(self.function, self._signature(variant), constants, attributes)
        return compile_to_fit(source, target, options)

    def __call__(self, programs: int, *args: Any, extent: float = math.inf) -> None:
        first, variant = 0, self.variant(args, extent)
        while programs > MAX_PROGRAMS:
            self.launch(variant, MAX_PROGRAMS, first, args)
            first, programs = first + MAX_PROGRAMS, programs - MAX_PROGRAMS
        if programs:
            self.launch(variant, programs, first, args)

    def _load(self, device: int, variant: tuple[Any, ...]) -> Callable[..., None]:
        with _loading:
            if (device, variant) not in self._loaded:
                self._loaded[device, variant] = _runner(self.compile(variant))
            return self._loaded[device, variant]

    def launch(self, variant: tuple[Any, ...], programs: int, first: int, args: tuple[Any, ...]) -> None:
        """For a caller that knows the variant. Its pointers may be addresses, which spares a query to the driver."""
        device = current_device()
        run = self._loaded.get((device, variant)) or self._load(device, variant)
        run(programs, current_stream(device), (first, *args))


def _runner(kernel: Any) -> Callable[[int, int, tuple[Any, ...]], None]:
    """Loads a compiled kernel onto the current device. This is the one place that uses Triton's private launcher."""
    kernel[1, 1, 1]  # asking for a grid loads it
    run, function, metadata = (getattr(kernel, name, None) for name in ("run", "function", "packed_metadata"))
    if callable(run) and function is not None and metadata is not None and _takes_hooks(run):
        return lambda programs, stream, args: run(programs, 1, 1, stream, function, metadata, None, None, None, *args)
    return lambda programs, stream, args: kernel[programs, 1, 1](*args, stream=stream)


def _takes_hooks(run: Callable[..., None]) -> bool:
    """Whether it has a signature that we know. Triton 3.6 leaves the last four to `*args`."""
    names = [*inspect.signature(run).parameters]
    hooks = ["kernel_metadata", "launch_metadata", "launch_enter_hook", "launch_exit_hook"]
    return names[:5] == ["gridX", "gridY", "gridZ", "stream", "function"] and names[5:-1] in ([], hooks)


def address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


@triton.jit
def program(first: Size) -> tl.tensor:
    """This program's number, as a Size, so that every offset made from it is one."""
    return first + tl.program_id(0)
