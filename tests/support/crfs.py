"""Inputs for the CRF's tests, and its definition by brute force."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor


class Chain(NamedTuple):
    """The ops' arguments, in `crf_viterbi`'s order."""

    emissions: Tensor
    transitions: Tensor
    start: Tensor | None
    end: Tensor | None
    mask: Tensor | None

    def map(self, function):
        return Chain(*(None if tensor is None else function(tensor) for tensor in self))

    def to(self, device):
        return self.map(lambda tensor: tensor.to(device))

    def cast(self, dtype):
        return self.map(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def leaves(self):
        return self.map(lambda tensor: tensor.detach().requires_grad_(tensor.is_floating_point()))


def random_mask(batch, length, kind):
    if kind == "holes":
        return torch.rand(batch, length) < 0.6
    ragged = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
    return {"none": None, "ragged": ragged, "left": ragged.flip(1)}[kind]


def random_chain(batch, length, tags, mask="ragged", scale=1.0, forbid=0.0, dtype=torch.float32):
    """`forbid` is the share of scores that are -inf. Staying on tag 0 is always allowed."""

    def scores(*shape):
        values = (torch.randn(shape, dtype=torch.float64) * scale).to(dtype)
        forbidden = torch.rand(shape) < forbid
        forbidden[(0, 0) if len(shape) == 2 else (..., 0)] = False
        return values.masked_fill(forbidden, -math.inf)

    parts = scores(batch, length, tags), scores(tags, tags), scores(tags), scores(tags)
    return Chain(*parts, random_mask(batch, length, mask))


def random_tags(chain):
    return torch.randint(chain.emissions.shape[2], chain.emissions.shape[:2])


def likelihood(module, chain, tags, **options):
    return module.crf_log_likelihood(chain.emissions, tags.to(chain.emissions.device), *chain[1:], **options)


def nbest(module, chain, n):
    return module.crf_nbest(*chain[:2], n, *chain[2:])


def likelihood_and_gradients(module, chain, tags, weights=None):
    chain = chain.leaves()
    result = likelihood(module, chain, tags)
    weights = torch.linspace(0.3, -1.1, len(result)) if weights is None else weights
    inputs = [tensor for tensor in chain[:4] if tensor is not None]
    return result.detach(), *torch.autograd.grad(result, inputs, weights.to(result))


def results(module, chain, tags):
    decoded = *module.crf_viterbi(*chain), *nbest(module, chain, 3)
    return *decoded, module.crf_marginals(*chain), *likelihood_and_gradients(module, chain, tags)


def every_path(chain, row):
    """The row's real positions, and each path's score: best first, then by tag from the last step back."""
    emissions, transitions, start, end = (tensor.tolist() for tensor in chain[:4])
    positions = [t for t in range(len(emissions[row])) if chain.mask is None or chain.mask[row, t]]

    def score(path):
        emitted = sum(emissions[row][t][tag] for t, tag in zip(positions, path, strict=True))
        moved = sum(transitions[a][b] for a, b in itertools.pairwise(path))
        return emitted + moved + start[path[0]] + end[path[-1]] if path else 0.0

    scores = {path: score(path) for path in itertools.product(range(len(start)), repeat=len(positions))}
    return positions, dict(sorted(scores.items(), key=lambda item: (-item[1], item[0][::-1])))


def assert_close(ours, expected, tolerance):
    """To within `tolerance` of the largest finite value, or of 1; infinities and NaN must match."""
    if not isinstance(ours, Tensor):
        for one, other in zip(ours, expected, strict=True):
            assert_close(one, other, tolerance)
        return
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu()
    size = expected.nan_to_num(0, 0, 0).abs().numpy(force=True).max(initial=1)
    torch.testing.assert_close(ours.double().cpu(), expected, rtol=0, atol=tolerance * size, equal_nan=True)
