"""Registration with torch.library, in two layers.

A public op (`torch.ops.pygraphnlp.*`) checks its arguments, brings them to one form and calls kernels. A kernel
(`torch.ops.pygraphnlp_kernels.*`) takes only that form and is opaque to compilers. Each trip through torch's
dispatcher costs more than a small kernel does, so plain eager calls skip both.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from . import _backends, _torch
from ._torch import has_dispatch_mode, in_forward_mode, in_torch_func, is_profiling, is_tracing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_public_library = torch.library.Library("pygraphnlp", "DEF")
_kernel_library = torch.library.Library("pygraphnlp_kernels", "DEF")
PLAIN_TENSORS = (Tensor, torch.nn.Parameter)

# Each public op's family, by the op's name.
families: dict[str, str] = {}
kernels: list["Kernel"] = []
# By an op's name: the same op in operations that ONNX has.
onnx_forms: dict[str, Callable[..., Any]] = {}
# By an op's name: what a compiler traces when `edge_index` is a prepared graph, which no schema can hold.
graph_forms: dict[str, Callable[..., Any]] = {}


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
        if is_compiling() or is_tracing():
            if function.__name__ in onnx_forms and torch.onnx.is_in_onnx_export():
                return onnx_forms[function.__name__](*args, **kwargs)
            if function.__name__ in graph_forms and hasattr(args[1] if args[1:] else kwargs["edge_index"], "by_target"):
                return graph_forms[function.__name__](*args, **kwargs)
            return op(*args, **kwargs)
        _backends.use_one_thread_if_forked()
        return function(*args, **kwargs)

    _torch.register_builtin(call, op.name())  # TorchScript then emits the op instead of compiling `call`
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


def holds_values(tensor: Tensor) -> bool:
    """Not so for vmap's gradients, for tensors that have outlived a torch.func call, and for lazy ones."""
    return _torch.has_storage(tensor) and not _torch.is_lazy(tensor)


def is_eager() -> bool:
    """Whether no compiler, dispatch mode or transform has to see a call."""
    return not (is_compiling() or is_tracing() or has_dispatch_mode() or in_torch_func() or in_forward_mode())


def is_plain_gradient(grad: Tensor) -> bool:
    """Whether a back end can take it directly. They give no second derivative."""
    return not torch.is_grad_enabled() and type(grad) is Tensor and is_eager() and holds_values(grad)


def as_gradient(gradient: Tensor) -> Tensor:
    if in_forward_mode() and forward_ad.unpack_dual(gradient).tangent is not None:
        refuse_second_derivative()
    return gradient.new_empty(gradient.shape).copy_(gradient) if _torch.is_lazy(gradient) else gradient


def refuse_second_derivative(*_: Any) -> None:
    raise RuntimeError(
        "pygraphnlp's backward kernels have no derivative. For second derivatives, call the op inside a torch.func "
        "transform, or use the op of the same name in pygraphnlp.reference."
    )


def through_reference(
    formula: Callable[..., Tensor], inputs: Sequence[Any], needs: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """The needed gradients of `formula(*inputs)`, by autograd. Under `create_graph` they have derivatives too."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views are new nodes of the graph. Without them, an input made from another would be counted twice.
        inputs = [tensor.view_as(tensor) if need else tensor for tensor, need in zip(inputs, needs, strict=False)]
        wanted: Any = [tensor for tensor, need in zip(inputs, needs, strict=False) if need]
        found = iter(torch.autograd.grad(formula(*inputs), wanted, grad, create_graph=create_graph, allow_unused=True))
    return [next(found) if need else None for need in needs[: len(inputs)]]


def any_bias(like: Tensor, size: int) -> Tensor:
    """A bias's value does not change its gradient, so a backward pass need not have kept it."""
    return like.new_zeros(size).requires_grad_()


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
        parameters = list(inspect.signature(allocate).parameters.values())
        self._tensor_positions = [
            position for position, parameter in enumerate(parameters) if "Tensor" in str(parameter.annotation)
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
                for position, gradient in enumerate(self._backward(ctx, as_gradient(grad))):
                    if needs[position]:
                        gradients[position] = gradient
            return tuple(gradients)

        # A kernel whose last argument is `for_gradient` keeps what its backward pass needs only when told to.
        may_keep_nothing = parameters[-1].name == "for_gradient"

        def save_in_graph(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.differentiate = _refuse_untraced_gradient if may_keep_nothing and not inputs[-1] else backward
            if self._shown_outputs is not None and type(output) is tuple:
                ctx.set_materialize_grads(False)
                ctx.mark_non_differentiable(*output[self._shown_outputs :])
            self._save(ctx, inputs, output)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self._run_with_gradient = _torch.quick_apply(type(self._name, (torch.autograd.Function,), methods))

        _kernel_library.impl(self._name, _with_placeholders(lambda *args: self._run(args)), "CompositeExplicitAutograd")
        _kernel_library.impl(self._name, _with_placeholders(allocate), "Meta")
        torch.library.register_autograd(
            self._op,
            lambda ctx, *gradients: ctx.differentiate(ctx, *gradients),
            setup_context=save_in_graph,
            lib=_kernel_library,
        )

    def register_gradient(
        self, save: Callable[..., None], backward: Callable[..., Any], shown_outputs: int = 1
    ) -> None:
        """`save(ctx, inputs, output)`, and `backward(ctx, grad)`, which gives the leading inputs' gradients.

        Only the first output has a gradient. Those after `shown_outputs` are for `save`, and autograd is spared them.
        """
        self._save, self._backward, self._shown_outputs = save, backward, shown_outputs

    def register_no_gradient(self) -> None:
        """The outputs are constants."""
        self._run_with_gradient, self._shown_outputs = lambda *args: self._run(args), 0

    def __call__(self, *args: Any) -> Any:
        if args[0].is_meta or has_dispatch_mode() or is_profiling():
            return self._op(*args)
        requires_grad = False
        for position in self._tensor_positions:
            tensor = args[position]
            if tensor is not None:
                if type(tensor) not in PLAIN_TENSORS:
                    return self._op(*args)
                requires_grad = requires_grad or tensor.requires_grad
        try:
            if requires_grad and torch.is_grad_enabled():
                return self._run_with_gradient(*args)
            return self._run(args)
        except RuntimeError:
            # Rare enough to look for only now.
            if all(holds_values(arg) for arg in args if isinstance(arg, Tensor)):
                raise
        return self._op(*args)

    def _run(self, args: tuple[Any, ...]) -> Any:
        first = args[0]
        if first.is_cuda and first.get_device() != _torch.current_device():
            with torch.cuda.device(first.device):
                return self._run(args)
        output = self._allocate(*args)
        launch = getattr(_backends.for_tensor(self._family, first).module, self._name)
        launch(*(args + (output if type(output) is tuple else (output,))))
        return output
