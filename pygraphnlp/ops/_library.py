"""Registration with torch.library, in two layers.

A public op (`torch.ops.pygraphnlp.*`) checks its arguments, brings them to one form and calls kernels. A kernel
(`torch.ops.pygraphnlp_kernels.*`) takes only that form and is opaque to compilers. Each trip through torch's
dispatcher costs more than a small kernel does, so plain eager calls skip both.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler
from torch.jit._builtins import _register_builtin

from . import _backends

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_public_library = torch.library.Library("pygraphnlp", "DEF")
_kernel_library = torch.library.Library("pygraphnlp_kernels", "DEF")
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_dispatch_modes = torch._C._len_torch_dispatch_stack

# Each public op's family, by the op's name.
families: dict[str, str] = {}
kernels: list["Kernel"] = []
# By an op's name: the same op in operations that ONNX has.
onnx_forms: dict[str, Callable[..., Any]] = {}


def _family(function: Callable[..., Any]) -> str:
    return function.__module__.rpartition(".")[2]


def _define(library: torch.library.Library, function: Callable[..., Any]) -> Any:
    schema = torch.library.infer_schema(function, mutates_args=())
    library.define(function.__name__ + schema, tags=[torch.Tag.pt2_compliant_tag])
    return getattr(getattr(torch.ops, library.ns), function.__name__).default


def public_op(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Registers `function` under its own name, with a schema taken from its annotations."""
    op = _define(_public_library, function)
    _public_library.impl(function.__name__, function, "CompositeImplicitAutograd")
    families[function.__name__] = _family(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if torch.compiler.is_compiling() or torch._C._is_tracing():
            if function.__name__ in onnx_forms and torch.onnx.is_in_onnx_export():
                return onnx_forms[function.__name__](*args, **kwargs)
            return op(*args, **kwargs)
        _backends.use_one_thread_if_forked()
        return function(*args, **kwargs)

    _register_builtin(call, op.name())  # TorchScript then emits the op instead of compiling `call`
    return call


def needs_gradient(*tensors: Tensor | None) -> bool:
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def if_wanted(like: Tensor, wanted: bool, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    """A kernel's optional output. When not wanted it is None, as even an empty tensor costs a microsecond."""
    return like.new_empty(size=shape, dtype=dtype) if wanted else None  # type: ignore[return-value]


def _with_placeholders(function: Callable[..., Any]) -> Callable[..., Any]:
    """A schema's results cannot be None, so through the dispatcher an unwanted output is an empty tensor."""

    def call(*args: Any) -> Any:
        output = function(*args)
        if type(output) is not tuple:
            return output
        return tuple(args[0].new_empty(0) if tensor is None else tensor for tensor in output)

    return call


def _is_lazy(tensor: Tensor) -> bool:
    """Whether torch has put off writing the values, as it does for the gradients of `sgn` and of a conjugate."""
    return tensor._is_zerotensor() or tensor.is_neg()


def _as_gradient(gradient: Tensor) -> Tensor:
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(gradient).tangent is not None:
        refuse_second_derivative()
    return gradient.new_empty(gradient.shape).copy_(gradient) if _is_lazy(gradient) else gradient


def refuse_second_derivative(*_: Any) -> None:
    raise RuntimeError(
        "pygraphnlp's backward kernels have no derivative. For second derivatives, call the op inside a torch.func "
        "transform, or use the op of the same name in pygraphnlp.reference."
    )


def _refuse_untraced_gradient(*_: Any) -> None:
    raise RuntimeError(
        "this graph was traced with no gradient, so pygraphnlp's kernel kept nothing for a backward pass. Trace it "
        "with inputs that require gradients, or export it without decompositions."
    )


def backward_in_python(function: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
    """A backward pass with no kernel, made opaque to compilers. `torch.library.custom_op` would import Dynamo."""
    op = _define(_kernel_library, function)
    _kernel_library.impl(function.__name__, function, "CompositeExplicitAutograd")
    _kernel_library.impl(function.__name__, allocate, "Meta")
    torch.library.register_autograd(op, refuse_second_derivative, lib=_kernel_library)
    return op


class Kernel:
    """Decorates a function that allocates a kernel's outputs, which also serves as its fake implementation.

    The back end's function of the same name fills them. The family is the name of the defining module. Call a
    kernel with positional arguments only, and with a tensor first. torch reads a shape fastest as `size=...`.
    """

    def __init__(self, allocate: Callable[..., Any]) -> None:
        self._allocate = allocate
        self._name = allocate.__name__
        self._family = _family(allocate)
        self._op = _define(_kernel_library, allocate)
        self._tensor_positions = [
            position for position, argument in enumerate(self._op._schema.arguments) if "Tensor" in str(argument.type)
        ]
        self._save: Callable[..., None] = lambda ctx, inputs, output: None
        self._backward: Callable[..., Any] = lambda ctx, grad: ()
        self._shown_outputs: int | None = None  # how many autograd sees; None, for a backward kernel, is all
        kernels.append(self)

        def forward(ctx: Any, *args: Any) -> Any:
            output = self._run(args)
            self._save(ctx, args, output)
            return output[: self._shown_outputs] if type(output) is tuple else output

        def backward(ctx: Any, grad: Tensor | None, *_: Tensor | None) -> Any:
            if self._shown_outputs is None:
                refuse_second_derivative()
            needs = ctx.needs_input_grad
            gradients = [None] * len(needs)
            if grad is not None:
                for position, gradient in enumerate(self._backward(ctx, _as_gradient(grad))):
                    if needs[position]:
                        gradients[position] = gradient
            return tuple(gradients)

        # A kernel whose last argument is `for_gradient` keeps what its backward pass needs only when told to.
        may_keep_nothing = self._op._schema.arguments[-1].name == "for_gradient"

        def save_in_graph(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.differentiate = _refuse_untraced_gradient if may_keep_nothing and not inputs[-1] else backward
            if self._shown_outputs is not None and type(output) is tuple:
                ctx.set_materialize_grads(False)
                ctx.mark_non_differentiable(*output[self._shown_outputs :])
            self._save(ctx, inputs, output)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(self._name, (torch.autograd.Function,), methods)
        # Function.apply's Python half only serves torch.func, which never gets here.
        self._run_with_gradient = super(torch.autograd.Function, function).apply  # type: ignore[misc]

        _kernel_library.impl(self._name, _with_placeholders(lambda *args: self._run(args)), "CompositeExplicitAutograd")
        _kernel_library.impl(self._name, _with_placeholders(allocate), "Meta")
        torch.library.register_autograd(
            self._op,
            lambda ctx, *gradients: ctx.differentiate(ctx, *gradients),
            setup_context=save_in_graph,
            lib=_kernel_library,
        )

    def register_gradient(self, save: Callable[..., None], backward: Callable[..., Any]) -> None:
        """`save(ctx, inputs, output)`, and `backward(ctx, grad)`, which gives the leading inputs' gradients.

        Only the first output is then the caller's. The others are for `save`, and autograd is spared them.
        """
        self._save, self._backward, self._shown_outputs = save, backward, 1

    def register_no_gradient(self) -> None:
        """The outputs are constants."""
        self._run_with_gradient, self._shown_outputs = lambda *args: self._run(args), 0

    def __call__(self, *args: Any) -> Any:
        if args[0].is_meta or _dispatch_modes() or profiler._is_profiler_enabled:
            return self._op(*args)
        requires_grad = False
        for position in self._tensor_positions:
            tensor = args[position]
            if tensor is not None:
                if type(tensor) not in _PLAIN_TENSORS:
                    return self._op(*args)
                requires_grad = requires_grad or tensor.requires_grad
        try:
            if requires_grad and torch.is_grad_enabled():
                return self._run_with_gradient(*args)
            return self._run(args)
        except RuntimeError:
            # Rare enough to look for only now: vmap's gradients, and tensors that have outlived a torch.func call.
            if all(torch._C._has_storage(arg) and not _is_lazy(arg) for arg in args if isinstance(arg, Tensor)):
                raise
        return self._op(*args)

    def _run(self, args: tuple[Any, ...]) -> Any:
        first = args[0]
        if first.is_cuda and first.get_device() != torch._C._cuda_getDevice():
            with torch.cuda.device(first.device):
                return self._run(args)
        output = self._allocate(*args)
        launch = getattr(_backends.for_tensor(self._family, first).module, self._name)
        launch(*(args + (output if type(output) is tuple else (output,))))
        return output
