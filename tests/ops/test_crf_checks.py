"""The CRF ops' errors, registration and choice of back end."""

import subprocess
import sys

import pytest
import torch

from pygraphnlp import ops, reference
from pygraphnlp.nn import CRF
from pygraphnlp.ops import _backends

from ..conftest import needs_cuda
from ..support.crfs import assert_close, likelihood, likelihood_and_gradients, nbest, random_chain, random_tags, results


@pytest.mark.parametrize("module", [ops, torch.ops.pygraphnlp], ids=["function", "registered"])
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("emissions", torch.zeros(2, 3), ValueError),
        ("emissions", torch.zeros(2, 3, 0), ValueError),
        ("emissions", torch.zeros(2, 3, 4, dtype=torch.int64), TypeError),
        ("transitions", torch.zeros(4, 3), ValueError),
        ("transitions", torch.zeros(4, 4, dtype=torch.float64), TypeError),
        ("transitions", torch.zeros(4, 4, device="meta"), ValueError),
        ("start", torch.zeros(3), ValueError),
        ("end", torch.zeros(1, 4), ValueError),
        ("mask", torch.zeros(3, 2), ValueError),
        ("tags", torch.zeros(2, 3), TypeError),
        ("tags", torch.zeros(2, 4, dtype=torch.int64), ValueError),
        ("tags", torch.full((2, 3), 4), ValueError),
        ("tags", torch.full((2, 3), -100), ValueError),
    ],
)
def test_a_wrong_argument_is_named(module, name, value, error):
    chain = random_chain(2, 3, 4)
    arguments = {**chain._asdict(), "tags": random_tags(chain), name: value}
    with pytest.raises(error, match=f"^{name} "):
        module.crf_log_likelihood(**arguments)


def test_n_must_be_a_count():
    with pytest.raises(ValueError, match="n must be from 0"):
        nbest(ops, random_chain(2, 3, 4), -1)


def test_a_bad_tag_is_never_read_through(kernel_device):
    if kernel_device != "cuda":
        with pytest.raises((ValueError, RuntimeError), match="tags must be in"):
            likelihood(ops, random_chain(2, 3, 4), torch.full((2, 3), 2**40))
        return
    # A device assert ends the process's use of the GPU.
    program = (
        "import torch; from pygraphnlp.ops import crf_log_likelihood; torch.set_default_device('cuda'); "
        "print(crf_log_likelihood(torch.ones(1, 2, 3), torch.tensor([[0, 3]]), torch.ones(3, 3)))"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode != 0 and "tags must be in" in process.stdout + process.stderr


def test_a_second_derivative_is_a_clear_error(device):
    chain = random_chain(2, 3, 4).to(device).leaves()
    for result in (likelihood(ops, chain, random_tags(chain)), ops.crf_marginals(*chain).square()):
        [gradient] = torch.autograd.grad(result.sum(), chain.emissions, create_graph=True)
        with pytest.raises(RuntimeError, match=r"no derivative|no autograd formula"):
            gradient.square().sum().backward()


def test_torch_func_gives_per_row_gradients(device):
    chain = random_chain(3, 5, 4).to(device)
    tags = random_tags(chain).to(device)

    def of_row(transitions, emissions, tags, mask):
        return ops.crf_log_likelihood(emissions[None], tags[None], transitions, *chain[2:4], mask[None])[0]

    per_row = torch.vmap(torch.func.grad(of_row), (None, 0, 0, 0))
    expected = likelihood_and_gradients(ops, chain, tags, torch.ones(3))[2]
    assert_close(per_row(chain.transitions, chain.emissions, tags, chain.mask).sum(0), expected, 1e-5)


def test_each_op_runs_its_kernels(kernel_device, monkeypatch):
    chain = random_chain(2, 3, 4).to(kernel_device)
    module, ran = _backends.for_tensor("crf", chain.emissions).module, []
    for name in ("crf_best_paths", "crf_posteriors", "crf_forward", "crf_backward"):
        kernel = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, kernel=kernel: (ran.append(kernel.__name__), kernel(*args)))
    results(ops, chain, random_tags(chain))
    assert ran == ["crf_best_paths", "crf_best_paths", "crf_posteriors", "crf_forward", "crf_backward"]


def test_a_device_with_no_kernel_gets_the_same_results_and_errors(device, monkeypatch):
    chain, crf = random_chain(3, 5, 4).to(device), CRF(4, batch_first=True).to(device)
    tags = random_tags(chain).to(device)
    ignored = tags.masked_fill(~chain.mask, -100)

    def everything():
        time_major = chain.emissions.transpose(0, 1), ignored.T, *chain[1:4], None, -100
        reduced = [ops.crf_log_likelihood(*time_major, name, False) for name in ("mean", "token_mean")]
        return *results(ops, chain, tags), crf(chain.emissions, ignored), *reduced

    expected, lists = everything(), crf.decode(chain.emissions, chain.mask)
    monkeypatch.setitem(_backends.loaded, ("crf", device), _backends.REFERENCE)
    assert_close(everything(), expected, 1e-5)
    assert crf.decode(chain.emissions, chain.mask) == lists
    with pytest.raises(ValueError, match="tags must be in"):
        crf(chain.emissions, tags + 4)
    with pytest.raises(ValueError, match="mask of the first timestep"):
        crf.decode(chain.emissions, torch.zeros_like(chain.mask))


@pytest.mark.parametrize("name", ["crf_viterbi", "crf_nbest", "crf_log_likelihood", "crf_marginals"])
def test_opcheck(name):
    chain = random_chain(3, 5, 4).to("cuda" if torch.cuda.is_available() else "cpu").leaves()
    extra = {"crf_nbest": {"n": 2}, "crf_log_likelihood": {"tags": random_tags(chain).to(chain.mask.device)}}
    torch.library.opcheck(getattr(torch.ops.pygraphnlp, name), (), {**chain._asdict(), **extra.get(name, {})})


@pytest.mark.cuda
@needs_cuda
def test_ops_and_layer_can_be_captured_in_a_graph():
    chain, other = (random_chain(4, 20, 9).to("cuda") for _ in range(2))
    tags, crf = random_tags(chain).cuda(), CRF(9, batch_first=True).cuda().requires_grad_(False)
    weights = torch.ones(4, device="cuda")

    def everything():
        decoded = *ops.crf_viterbi(*chain), *nbest(ops, chain, 2), ops.crf_marginals(*chain)
        return (
            *decoded,
            *likelihood_and_gradients(ops, chain, tags, weights),
            crf(chain.emissions, tags, chain.mask),
        )

    everything()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = everything()
    for tensor, replacement in zip(chain, other, strict=True):
        tensor.copy_(replacement)
    graph.replay()
    assert_close(captured, everything(), 0)


@pytest.mark.cuda
@needs_cuda
def test_more_than_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 48 * 2**30:
        pytest.skip("needs 48 GiB of free GPU memory")
    rows, tail = 2**31 // (64 * 32) + 2, random_chain(2, 64, 32, "none").cast(torch.bfloat16).to("cuda")
    chain = tail._replace(emissions=tail.emissions.repeat(rows // 2, 1, 1))
    tags = torch.zeros(rows, 64, dtype=torch.int64, device="cuda")
    assert torch.equal(ops.crf_viterbi(*chain)[0][-2:], reference.crf_viterbi(*tail.cast(torch.float32))[0])
    ours = likelihood_and_gradients(ops, chain, tags, torch.ones(rows))[:2]
    assert_close([x[-2:] for x in ours], likelihood_and_gradients(ops, tail, tags[:2], torch.ones(2))[:2], 0)
