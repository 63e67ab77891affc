"""Random calls, valid and not: each agrees with the reference or is refused, and none reads out of bounds.

For a long campaign, set PYGRAPHNLP_FUZZ to a range of seeds:
`PYGRAPHNLP_FUZZ=0:5000 .ci/sanitize tests/ops/test_fuzz.py`.
"""

import contextlib
import os
import random
import re

import numpy
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from pygraphnlp import ops, reference
from pygraphnlp.rouge import RougeScorer

from ..support.fuzzing import LAYERS, OPS, Draw, relaid, resized, results, spoiled, with_wild_values
from ..support.graphs import TOLERANCE, is_float

pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("ignore:Casting complex values")]
SEEDS = range(*map(int, os.environ.get("PYGRAPHNLP_FUZZ", "0:8").split(":")))
REFUSALS = (TypeError, ValueError, IndexError)
# A dense product multiplies by the matrix's zeros, and a walk over its edges does not.
SPREADS_NAN = ("gcn_aggregate", "gcn_aggregate_edges", "gat_aggregate", "gat_aggregate_edges")


def expected_results(name, arguments):
    def widened(value, kind):
        if value is None:
            return value
        if "Tensor" not in kind:
            return float(value) if "float" in kind else value + 0 if "int" in kind else value
        return value.double() if is_float(value) else value if value.is_complex() else value.long()

    kinds = {key: str(kind) for key, kind in getattr(ops, name).__annotations__.items()}
    return results(getattr(reference, name), {key: widened(value, kinds[key]) for key, value in arguments.items()})


def assert_agree(actual, expected, tolerance, has_junk=False, spreads_nan=False):
    """With NaN or infinity in real positions, gradients are not compared."""
    for what, value in actual.items():
        if not value.is_floating_point():
            assert torch.equal(value, expected[what]), what
        elif what == "out" or (not has_junk and expected["out"].isfinite().all()):
            wanted = expected[what]
            assert value.shape == wanted.shape, what
            finite = wanted.to(value.dtype).isfinite()
            if has_junk and spreads_nan:
                finite &= value.isfinite()
            else:
                assert torch.equal(value.isfinite(), finite), f"{what} is finite in other places"
            # A gradient that cancels to nothing keeps the rounding errors of the others' scale.
            scale = max(1, *(other[other.isfinite()].double().norm() for other in expected.values()))
            error = (value[finite].double() - wanted[finite]).norm() / scale
            assert error <= max(tolerance, TOLERANCE[value.dtype]), f"{what} is off by {error:.1e}"


def tolerance_for(arguments):
    is_double = next(iter(arguments.values())).dtype is torch.float64
    return 1e-9 if is_double else 1e-4


def valid_call(name, draw):
    arguments = {key: relaid(draw, value) for key, value in OPS[name](draw).items()}
    function = getattr(draw.choice([ops, torch.ops.pygraphnlp]), name)
    actual = results(function, arguments, differentiate=draw.chance(0.8))
    assert_agree(actual, expected_results(name, arguments), tolerance_for(arguments))


@contextlib.contextmanager
def spoiling(draw, arguments):
    """Gives the arguments with one spoiled, and its name."""
    key = draw.choice(list(arguments))
    value = spoiled(draw, arguments[key])
    try:
        yield arguments | {key: value}, key
    except Exception as error:
        shown = f"{value.dtype} {list(value.shape)}" if isinstance(value, torch.Tensor) else repr(value)[:40]
        error.add_note(f"{key} was {shown}")
        raise


def assert_names_an_argument(error, arguments):
    assert re.search(rf"\b({'|'.join(arguments)})\b", str(error)), f"unclear: {error}"


def spoiled_call(name, draw):
    valid = OPS[name](draw)
    with spoiling(draw, valid) as (arguments, key):
        # torch's own parser would round a NumPy or torch 0.5 to an integer.
        through_dispatcher = draw.chance(0.3) and getattr(arguments[key], "ndim", None) != 0
        try:
            actual = results(getattr(torch.ops.pygraphnlp if through_dispatcher else ops, name), arguments)
        except (*REFUSALS, RuntimeError) as error:
            if not through_dispatcher:
                assert isinstance(error, REFUSALS), f"unclear: {error}"
                assert_names_an_argument(error, arguments)
            return
        if actual["out"].is_meta or (key == "seed" and (arguments[key] is None or not arguments["dropout"])):
            return  # there are no values, or the seed was drawn afresh or never read
        value = arguments[key] if isinstance(arguments[key], (int, float, torch.Tensor)) else 0
        # Another mask may uncover junk.
        has_junk = "mask" in key or not (torch.as_tensor(value, dtype=torch.complex128).abs() < 1000).all()
        expected = expected_results(name, arguments)
        assert_agree(actual, expected, tolerance_for(arguments), has_junk, name in SPREADS_NAN)


def layer_call(name, draw):
    layer, arguments = LAYERS[name](draw)
    with spoiling(draw, arguments) if draw.chance() else contextlib.nullcontext((arguments, None)) as (given, key):
        given = {argument: relaid(draw, value) if argument != key else value for argument, value in given.items()}
        try:
            actual = results(layer, given)
        except (*REFUSALS, RuntimeError, AttributeError) as error:
            assert key or "first timestep" in str(error), error
            return
        with forward_ad.dual_level():  # inside which the ops run their references
            expected = results(layer, given)
        assert_agree(actual, expected, 1e-9, has_junk=key is not None, spreads_nan=True)


def text_call(method, draw):
    types = ["rouge1", f"rouge{draw.random.randint(2, 9)}", "rougeL", "rougeLsum"]
    use_stemmer, target, prediction = draw.chance(), draw.text(), draw.text()
    given = (target, prediction) if method == "score" else ([target], [prediction], torch.float64)
    actual = getattr(RougeScorer(types, use_stemmer, tokenizer="rouge-score"), method)(*given)
    expected = pytest.importorskip("rouge_score.rouge_scorer").RougeScorer(types, use_stemmer).score(target, prediction)
    any_script = getattr(RougeScorer(types, use_stemmer), method)(*given)
    for name in types:
        assert numpy.ravel(actual[name]).tolist() == pytest.approx(list(expected[name]), abs=1e-12)
        assert all(0 <= value <= 1 for value in numpy.ravel(any_script[name]))


class KernelCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "pygraphnlp_kernels":
            self.calls.append((op, args))
        return op(*args, **kwargs or {})


def spoiled_kernel_call(name, draw):
    """The private ops, backward ones too. There is no right answer, so this is for the sanitizers."""
    with KernelCalls() as recorded:
        results(*LAYERS[name](draw)) if name in LAYERS else results(getattr(ops, name), OPS[name](draw))
    assert recorded.calls or name == "project"  # which has no kernel for the baseline instruction set
    for op, args in recorded.calls * 4:
        args = [arg.detach() if isinstance(arg, torch.Tensor) else arg for arg in args]
        for position in draw.random.sample(range(len(args)), draw.choice([1, 1, 2])):
            arg = args[position]
            if isinstance(arg, torch.Tensor):
                args[position] = draw.choice([spoiled, with_wild_values, lambda *pair: resized(*pair).contiguous()])(
                    draw, arg
                )
            else:
                args[position] = draw.choice([-1, 0, 1, 2, 3, 1000, None, draw.floats(draw.size())])
        with contextlib.suppress(*REFUSALS, RuntimeError, AttributeError):
            op(*args)


def fuzz(check, name):
    for seed in SEEDS:
        try:
            check(name, Draw(random.Random(f"{name} {seed}")))
        except Exception as error:
            error.add_note(f"Repeat it with PYGRAPHNLP_FUZZ={seed}:{seed + 1}")
            raise


def test_every_op_is_fuzzed():
    assert set(OPS) == set(ops.__all__) - {"Graph", "prepare_graph"}


@pytest.mark.parametrize("check", [valid_call, spoiled_call, spoiled_kernel_call], ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", OPS)
def test_ops(check, name):
    fuzz(check, name)


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    fuzz(layer_call, name)


def test_the_projection_kernels():
    fuzz(spoiled_kernel_call, "project")


@pytest.mark.parametrize("method", ["score", "score_batch", "score_matrix"])
def test_the_scorer(method):
    fuzz(text_call, method)
