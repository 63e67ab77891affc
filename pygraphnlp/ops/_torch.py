"""Every private name of torch that pygraphnlp uses, and what serves when one is gone.

Each is here for speed, or because it has no public equivalent. A stand-in is slower, but gives the same results.
This module imports nothing of ours, so every layer of the package may use it.
"""

import contextlib
import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler
from torch.nn import Module
from torch.nn.modules import module as all_modules

# For the test that takes each away in turn.
private_names: list[str] = []


def _find(name: str, stand_in: Any = None) -> Any:
    private_names.append(name)
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return stand_in


def _exists(name: str) -> bool:
    absent = object()
    return _find(name, absent) is not absent


# Plain eager calls skip the dispatcher. When we cannot tell whether a call is plain, it goes through it.

is_tracing: Callable[[], bool] = _find("torch._C:_is_tracing", lambda: hasattr(torch.jit, "trace"))
has_dispatch_mode: Callable[[], Any] = _find("torch._C:_len_torch_dispatch_stack", lambda: True)

if _exists("torch.autograd.profiler:_is_profiler_enabled"):

    def is_profiling() -> bool:
        return profiler._is_profiler_enabled
else:

    def is_profiling() -> bool:
        return True


# Makes TorchScript emit an op where it meets a function. Without it, script `torch.ops.pygraphnlp.*` instead.
register_builtin: Callable[[Any, str], None] = _find("torch.jit._builtins:_register_builtin", lambda *_: None)


class _RefusedByTransforms(torch.autograd.Function):
    """torch.func refuses a Function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        pass


def _raises(call: Callable[[], Any]) -> bool:
    try:
        call()
    except RuntimeError:
        return True
    return False


in_torch_func: Callable[[], bool] = _find(
    "torch._C:_are_functorch_transforms_active", lambda: _raises(_RefusedByTransforms.apply)
)

if _exists("torch.autograd.forward_ad:_current_level"):

    def in_forward_mode() -> bool:
        return forward_ad._current_level >= 0
else:

    def in_forward_mode() -> bool:
        return not _raises(lambda: forward_ad.make_dual(torch.empty(0), torch.empty(0)))


has_storage: Callable[[Tensor], bool] = _find(
    "torch._C:_has_storage", lambda tensor: not _raises(tensor.untyped_storage)
)


def _has_no_address(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and not tensor.is_meta and has_storage(tensor) and not tensor.data_ptr()


_is_lazy_zero = _find("torch:Tensor._is_zerotensor", _has_no_address)


def is_lazy(tensor: Tensor) -> bool:
    """Whether torch has put off writing the values, as it does for the gradients of `sgn` and of a conjugate."""
    return _is_lazy_zero(tensor) or tensor.is_neg()


_function_base = _find("torch._C:_FunctionBase")


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python half, which only serves torch.func."""
    return super(torch.autograd.Function, function).apply if _function_base else function.apply  # type: ignore[misc]


_exclude_dispatch_key = _find("torch._C:_SetExcludeDispatchKeyGuard")


def vector_jacobian_product(function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> tuple[Tensor, ...]:
    """For an op's body, where autograd is switched off. torch.func does not mind that, but fails under hooks."""
    if _exclude_dispatch_key is None:
        return torch.func.vjp(function, *inputs)[1](grad)
    with _exclude_dispatch_key(torch.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(function(*leaves), leaves, grad)


def _assert_now(holds: Tensor, message: str) -> None:
    if not holds:
        raise RuntimeError(message)


# Does not wait for a GPU.
assert_async: Callable[[Tensor, str], None] = _find("torch:_assert_async", _assert_now)


def find_scan() -> Callable[..., Any] | None:
    """A loop that export keeps as a loop. It is looked up late, as it is slow to import."""
    with contextlib.suppress(AttributeError, ImportError):
        return importlib.import_module("torch._higher_order_ops.scan").scan
    return None


current_device: Callable[[], int] = _find("torch._C:_cuda_getDevice", lambda: torch.cuda.current_device())
current_stream: Callable[[int], int] = _find(
    "torch._C:_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)

_get_precision = _find("torch._C:_get_fp32_precision_getter")
matmul_precision: Callable[[], str] = (
    functools.partial(_get_precision, "cuda", "matmul")
    if _get_precision
    else lambda: torch.backends.cuda.matmul.fp32_precision
)

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_sees_hooks = all(_exists(f"torch.nn.modules.module:_global{name}") for name in _HOOKS)
_sees_hooks &= {*_HOOKS, "_parameters", "_modules"} <= vars(Module()).keys()

if _sees_hooks:

    def has_hooks(module: Module) -> bool:
        """Whether calling the module would run a hook, its own or a global one."""
        return bool(
            module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or all_modules._global_forward_hooks
            or all_modules._global_forward_pre_hooks
            or all_modules._global_backward_hooks
            or all_modules._global_backward_pre_hooks
        )

    def parameter(module: Module, name: str) -> Any:
        """`getattr`, which for a parameter is several times slower."""
        found = module._parameters
        return found[name] if name in found else getattr(module, name)

    def submodule(module: Module, name: str) -> Any:
        found = module._modules
        return found[name] if name in found else getattr(module, name)
else:

    def has_hooks(module: Module) -> bool:
        return True

    parameter = submodule = getattr  # type: ignore[assignment]
