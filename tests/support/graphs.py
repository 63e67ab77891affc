"""Random graphs, and the comparison of a graph op with its float64 reference."""

import pytest
import torch

from pygraphnlp import ops, reference

# On the relative error of a whole tensor. Halves get their own rounding of the result and no more.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
each_dtype = pytest.mark.parametrize("dtype", list(TOLERANCE), ids=lambda dtype: str(dtype)[6:])


def random_mask(*shape, keep=0.7):
    return torch.rand(shape) < keep


def random_adjacency(*shape, density=0.3):
    """Directed and weighted."""
    return (torch.rand(shape) + 0.1) * random_mask(*shape, keep=density)


def random_edges(sources, count, targets=None):
    """With duplicates and self-loops."""
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets or sources, (count,))])


def scrambled(tensor):
    """The same values with other strides."""
    if not isinstance(tensor, torch.Tensor) or tensor.dim() == 0:
        return tensor
    backwards = list(reversed(range(tensor.dim())))
    return torch.stack([tensor.permute(backwards)] * 2, dim=-1)[..., 1].permute(backwards)


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def moved(arguments, device, dtype=None):
    return {
        name: value.to(device, dtype if is_float(value) else None) if isinstance(value, torch.Tensor) else value
        for name, value in arguments.items()
    }


def run(function, arguments, frozen=()):
    """The result and the gradient of each floating-point argument, by name."""
    leaves = {
        name: value.detach().requires_grad_()
        for name, value in arguments.items()
        if is_float(value) and name not in frozen and "mask" not in name
    }
    out = function(**arguments | leaves)
    # Eighths are exact in every dtype.
    upstream = torch.randint(-16, 17, out.shape, generator=torch.Generator().manual_seed(1)) / 8
    gradients = torch.autograd.grad(out, list(leaves.values()), upstream.to(out), materialize_grads=True)
    return {"out": out.detach(), **dict(zip(leaves, gradients, strict=True))}


def assert_near(actual, expected, tolerance, what=""):
    """Below a norm of 1 the error counts as absolute: a gradient may be a sum that cancels to 0."""
    assert actual.shape == expected.shape, what
    error = (actual.cpu().double() - expected.cpu().double()).norm() / expected.cpu().double().norm().clamp(min=1)
    assert error <= tolerance, f"{what} is off by {error:.1e}"


def assert_matches_reference(name, device, dtype=torch.float32, frozen=(), **arguments):
    arguments = moved(arguments, "cpu", dtype)
    on_device = moved(arguments, device)
    actual = run(getattr(ops, name), on_device, frozen)
    expected = run(getattr(reference, name), moved(arguments, "cpu", torch.float64), frozen)
    for what, value in actual.items():
        assert value.dtype == dtype, what
        assert_near(value, expected[what], TOLERANCE[dtype], what)
    assert_near(getattr(ops, name)(**on_device), expected["out"], TOLERANCE[dtype], "out with no gradient")
    return actual


def assert_same_results(name, device, one, other, frozen=()):
    """Two sets of arguments give the same bits, in the result and in every gradient."""
    first, second = (run(getattr(ops, name), moved(each, device), frozen) for each in (one, other))
    for what in first:
        assert torch.equal(first[what], second[what]), what
