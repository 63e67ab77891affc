"""The linear-chain CRF. A step that the mask turns off leaves the state as it was."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

REDUCTIONS = ("none", "sum", "mean", "token_mean")


def with_defaults(
    emissions: Tensor, start: Tensor | None, end: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Emissions in at least float32 and 0 under the mask, start, end, and a boolean mask.

    One masked position is appended, so that no loop is empty.
    """
    emissions = emissions.to(torch.promote_types(emissions.dtype, torch.float32))
    mask = torch.ones_like(emissions[..., 0], dtype=torch.bool) if mask is None else mask.bool()
    zeros = emissions.new_zeros(emissions.shape[2])
    emissions = torch.nn.functional.pad(emissions.where(mask[..., None], 0), (0, 0, 0, 1))
    mask = torch.cat([mask, mask.new_zeros(mask.shape[0], 1)], dim=1)
    return emissions, zeros if start is None else start, zeros if end is None else end, mask


def _follows_a_step(mask: Tensor) -> Tensor:
    return mask & (mask.long().cumsum(1) > 1)


def _logsumexp(scores: Tensor, dim: int) -> Tensor:
    """torch's, but with a gradient of 0 and not NaN where all are -inf."""
    none = (scores == -math.inf).all(dim, keepdim=True)
    return scores.masked_fill(none, 0).logsumexp(dim, keepdim=True).masked_fill(none, -math.inf).squeeze(dim)


def _incoming(emissions: Tensor, transitions: Tensor, start: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The log of the summed paths into each position and tag, less a shift; and out of the last, in full."""
    follows = _follows_a_step(mask)
    alpha = torch.zeros_like(emissions[:, 0])
    shifted = torch.zeros_like(alpha[:, :1])
    incoming = []
    for t in range(emissions.shape[1]):
        moves = transitions.where(follows[:, t, None, None], 0)
        incoming.append(_logsumexp(alpha[:, :, None] + moves, 1).where(follows[:, t, None], start))
        alpha = (incoming[-1] + emissions[:, t]).where(mask[:, t, None], alpha)
        shift = alpha.detach().amax(1, keepdim=True).nan_to_num(neginf=0)
        alpha, shifted = alpha - shift, shifted + shift
    return torch.stack(incoming, dim=1), alpha + shifted


def crf_path_score(
    emissions: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The sum of the scores along `tags`.

    Args:
        emissions: `[B,T,K]`.
        tags: `[B,T]`.
        transitions: `[K,K]`, from a row's tag to a column's.
        start, end: `[K]`, the scores of a first and a last tag.
        mask: `[B,T]`, non-zero at real positions.

    Returns:
        `[B]`.
    """
    emissions, start, end, mask = with_defaults(emissions, start, end, mask)
    tags = torch.nn.functional.pad(tags.long(), (0, 1)).where(mask, 0)
    positions = torch.arange(mask.shape[1], device=mask.device)
    latest = tags.gather(1, (positions * mask).cummax(1).values)  # the tag of the last real step so far
    emitted = emissions.gather(2, tags[..., None]).squeeze(2)
    arrivals = transitions[latest.roll(1, 1), tags].where(_follows_a_step(mask), start[tags])
    return (emitted + arrivals).where(mask, 0).sum(1) + end[latest[:, -1]].where(mask.any(1), 0)


def crf_log_likelihood(
    emissions: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
    reduction: str = "none",
) -> Tensor:
    """`crf_path_score` less the log of the summed paths, by the forward algorithm."""
    gold = crf_path_score(emissions, tags, transitions, start, end, mask)
    emissions, start, end, mask = with_defaults(emissions, start, end, mask)
    _, alpha = _incoming(emissions, transitions, start, mask)
    real = mask.any(1)
    log_partition = _logsumexp((alpha + end).where(real[:, None], 0), 1).where(real, 0)
    rows = gold - log_partition.masked_fill(log_partition == -math.inf, 0)
    if reduction == "token_mean":
        return rows.sum() / mask.sum().clamp(min=1)
    return rows.sum() if reduction == "sum" else rows.mean() if reduction == "mean" else rows


def crf_marginals(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """`[B,T,K]`: each tag's probability, by the forward-backward algorithm."""
    emissions, start, end, mask = with_defaults(emissions, start, end, mask)
    before, _ = _incoming(emissions, transitions, start, mask)
    after, _ = _incoming(emissions.flip(1), transitions.T, end, mask.flip(1))
    scores = before + emissions + after.flip(1)
    none = ~mask[..., None] | (scores == -math.inf).all(2, keepdim=True)
    return scores.masked_fill(none, 0).softmax(2).masked_fill(none, 0)[:, :-1]


def viterbi_step(
    best: Tensor, emission: Tensor, on: Tensor, follows: Tensor, transitions: Tensor, start: Tensor
) -> tuple[Tensor, Tensor]:
    """The best score that ends in each tag, and the tag before it."""
    extended, sources = (best[:, :, None] + transitions + emission[:, None]).max(1)
    best = torch.where(follows[:, None], extended, torch.where(on[:, None], start + emission, best))
    return best, torch.where(follows[:, None], sources, torch.arange(best.shape[1], device=best.device))


def viterbi_loop(
    emissions: Tensor, mask: Tensor, follows: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """A tag for every position, and the score."""
    best = torch.zeros_like(emissions[:, 0])
    history = []
    for t in range(emissions.shape[1]):
        best, sources = viterbi_step(best, emissions[:, t], mask[:, t], follows[:, t], transitions, start)
        history.append(sources)
    score, tag = (best + end).max(1, keepdim=True)
    backwards = torch.stack(history).flip(0)
    tags = []
    for t in range(backwards.shape[0]):
        tags.append(tag)
        tag = backwards[t].gather(1, tag)
    return torch.cat(tags, dim=1).flip(1), score[:, 0]


def _without_false_paths(tags: Tensor, scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    scores = scores.detach().masked_fill(scores == math.inf, math.nan)
    return tags.where(mask & (scores > -math.inf)[..., None], -1)[..., :-1], scores


def crf_viterbi(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
    loop: Callable[..., tuple[Tensor, Tensor]] = viterbi_loop,
) -> tuple[Tensor, Tensor]:
    """The best tags `[B,T]` and scores `[B]`. An exporter passes a `loop` that it can record without unrolling."""
    emissions, start, end, mask = with_defaults(emissions, start, end, mask)
    tags, scores = loop(emissions, mask, _follows_a_step(mask), transitions, start, end)
    return _without_false_paths(tags, scores.where(mask.any(1), 0), mask)


def crf_nbest(
    emissions: Tensor,
    transitions: Tensor,
    n: int,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The `n` best paths: tags `[B,n,T]` and scores `[B,n]`."""
    # A state is a tag and a rank among the paths that end in that tag: tag * n + rank.
    emissions, start, end, mask = with_defaults(emissions, start, end, mask)
    follows = _follows_a_step(mask)
    states = torch.arange(emissions.shape[2] * n, device=emissions.device)
    tag_of = states // max(n, 1)
    only_first = torch.zeros_like(states, dtype=emissions.dtype).masked_fill(states != tag_of * n, -math.inf)
    best = only_first.expand(len(emissions), -1)
    history = []
    for t in range(emissions.shape[1]):
        extended = best[:, None] + transitions[tag_of].T + emissions[:, t, :, None]
        extended, sources = (x[..., :n].flatten(1) for x in extended.sort(descending=True, stable=True))
        begun = (start + emissions[:, t])[:, tag_of] + only_first
        best = extended.where(follows[:, t, None], begun.where(mask[:, t, None], best))
        history.append(sources.where(follows[:, t, None], states))
    scores, state = (x[:, :n] for x in (best + end[tag_of]).sort(descending=True, stable=True))
    tags = []
    for sources in reversed(history):
        tags.append(tag_of[state])
        state = sources.gather(1, state)
    scores = scores.where(scores[:, :1] < math.inf, math.nan).where(mask.any(1, keepdim=True), only_first[:n])
    return _without_false_paths(torch.stack(tags[::-1], dim=2), scores, mask[:, None])
