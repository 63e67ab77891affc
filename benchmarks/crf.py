"""`nn.CRF` beside pytorch-crf, hmmlearn and torbi: decoding, the loss with its gradients, marginals and n-best."""

import dataclasses
import importlib
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torchcrf
from hmmlearn import _hmmc
from torch import Tensor

from pygraphnlp.nn import CRF

from .case import Call, Case, Setting, assert_agree
from .conditions import Condition
from .graphs import compiled


class Shape(NamedTuple):
    batch: int
    length: int
    tags: int
    ragged: bool = False
    batch_first: bool = False


SHAPES = [
    Shape(1, 40, 3),
    Shape(2, 53, 3, batch_first=True),
    Shape(7, 53, 17, ragged=True),
    Shape(32, 128, 9, ragged=True, batch_first=True),
    Shape(64, 256, 37),
    Shape(16, 256, 128, batch_first=True),
]
GPU_SHAPES = [Shape(1024, 128, 17, ragged=True, batch_first=True), Shape(512, 128, 128, batch_first=True)]
PATHS = 4  # of n-best
WARP = 32
NEVER = -1e4  # the score of a tag that only pads


def _lengths(shape: Shape, setting: Setting) -> Tensor:
    if not shape.ragged:
        return torch.full((shape.batch,), shape.length)
    if not setting.from_corpus:
        return torch.randint(shape.length // 4, shape.length + 1, (shape.batch,))
    words = [len(sentence.split()) for document in setting.documents for sentence in document.review]
    return torch.tensor(words)[torch.randint(len(words), (shape.batch,))].clamp(1, shape.length)


def _loss_and_gradients(likelihood: Call, emissions: Tensor, layer: torch.nn.Module) -> list[Tensor]:
    loss = -likelihood()
    leaves = emissions, layer.transitions, layer.start_transitions, layer.end_transitions
    return [loss, *torch.autograd.grad(loss, leaves, materialize_grads=True)]  # type: ignore[arg-type]


@torch.enable_grad()
def _peer_marginals(peer: torchcrf.CRF, emissions: Tensor, mask: Tensor) -> Tensor:
    """pytorch-crf has none, but they are the gradient of its log-partition."""
    return torch.autograd.grad(peer._compute_normalizer(emissions, mask).sum(), emissions)[0]


def _peer_best_scores(peer: torchcrf.CRF, emissions: Tensor, mask: Tensor) -> Tensor:
    """pytorch-crf has no n-best either. This has the easier job, as it does not trace the paths."""
    best = (peer.start_transitions + emissions[0])[..., None]
    best = torch.nn.functional.pad(best, (0, PATHS - 1), value=-torch.inf)
    moves = peer.transitions.T.contiguous()[:, :, None]
    for emission, on in zip(emissions[1:], mask[1:], strict=True):
        best = ((best[:, None] + moves).flatten(2).topk(PATHS).values + emission[..., None]).where(
            on[:, None, None], best
        )
    return (best + peer.end_transitions[:, None]).flatten(1).topk(PATHS).values


@cache
def _torbi() -> Any:
    try:
        return importlib.import_module("torbi")
    except (ImportError, OSError) as error:  # its wheel has a library for only some versions of torch
        print(f"torbi is not timed: {error}", file=sys.stderr)
        return None


@torch.no_grad()
def _compiled_decoders(peer: torchcrf.CRF, emissions: Tensor, mask: Tensor) -> dict[str, Call]:
    """Neither has end scores or masks. Their inputs are made beforehand, and they give arrays, not lists."""
    if not peer.batch_first:
        emissions, mask = emissions.transpose(0, 1), mask.T
    lengths = mask.sum(1)
    scores = emissions.double().clone(memory_format=torch.contiguous_format)
    scores[torch.arange(len(scores)), lengths - 1] += peer.end_transitions
    if scores.is_cpu:
        start, moves = (values.double().exp().numpy() for values in (peer.start_transitions, peer.transitions))
        rows = [row[:length].numpy() for row, length in zip(scores, lengths, strict=True)]
        return {"hmmlearn": lambda: [_hmmc.viterbi(start, moves, row)[1] for row in rows]}
    if (torbi := _torbi()) is None:
        return {}
    # Its kernel reads a whole warp of tags however few there are, and takes the transitions by target.
    spare = max(0, WARP - peer.num_tags)
    pad = partial(torch.nn.functional.pad, value=NEVER)
    by_target = pad(peer.transitions.T.float(), (0, spare, 0, spare)).contiguous()
    start = pad(peer.start_transitions.float(), (0, spare))
    inputs = pad(scores.float(), (0, spare)), lengths.int(), by_target, start
    return {"torbi": lambda: torbi.decode(*inputs).cpu()}


def _assert_same_tags(ours: list[list[int]], theirs: Any) -> None:
    """pytorch-crf's lists are ours exactly. The others add in another order or type, so a near tie may differ."""
    if isinstance(theirs[0], list):
        agree = ours == theirs
    else:
        rows = zip(ours, theirs, strict=True)
        same = [tag == other for own, row in rows for tag, other in zip(own, row.tolist(), strict=False)]
        agree = sum(same) >= 0.99 * sum(map(len, ours))
    if not agree:
        raise AssertionError("the decoded tags differ")


def _layers(tags: int, batch_first: bool, like: Tensor) -> tuple[CRF, torchcrf.CRF]:
    """Beside half-precision emissions the parameters stay float32, as under autocast."""
    dtype = torch.promote_types(like.dtype, torch.float32)
    ours, peer = (layer(tags, batch_first).to(like.device, dtype) for layer in (CRF, torchcrf.CRF))
    # As spread out as trained ones. The narrow initial transitions would let Viterbi skip most tags.
    torch.nn.init.normal_(peer.transitions)
    ours.load_state_dict(peer.state_dict())
    return ours, peer


def _decode_and_loss(
    name: str, ours: CRF, peer: torchcrf.CRF, emissions: Tensor, tags: Tensor, mask: Tensor
) -> tuple[Case, Case]:
    steps = int(mask.sum())
    product, scores = 2 * steps * ours.num_tags**2, emissions.itemsize * steps * ours.num_tags
    decode = Case(
        "CRF decode",
        name,
        partial(ours.decode, emissions.detach(), mask),
        {"pytorch-crf": partial(peer.decode, emissions, mask), **_compiled_decoders(peer, emissions, mask)},
        flops=product,
        bytes=scores + 8 * steps,
        check=_assert_same_tags,
        with_gradient=False,
    )
    return decode, Case(
        "CRF loss with backward",
        name,
        partial(_loss_and_gradients, partial(ours, emissions, tags, mask), emissions, ours),
        {"pytorch-crf": partial(_loss_and_gradients, partial(peer, emissions, tags, mask), emissions, peer)},
        flops=3 * product,
        bytes=2 * scores + 8 * steps,
    )


def cases(setting: Setting) -> Iterator[Case]:
    for shape in SHAPES + (GPU_SHAPES if setting.on_gpu else []):
        torch.manual_seed(0)
        lengths = _lengths(shape, setting)
        mask = (torch.arange(int(lengths.max())) < lengths[:, None]).to(setting.device)
        name = f"B={shape.batch} T={mask.shape[1]} K={shape.tags}" + " ragged" * shape.ragged
        mask = mask if shape.batch_first else mask.T.contiguous()
        emissions = torch.randn(*mask.shape, shape.tags, device=setting.device, requires_grad=True)
        tags = torch.randint(shape.tags, mask.shape, device=setting.device)
        yield from _decode_and_loss(name, *_layers(shape.tags, shape.batch_first, emissions), emissions, tags, mask)


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    """The peers are never compiled: unrolling their loops takes minutes for each length."""
    emissions, mask = condition.features(condition.tags).detach().transpose(0, 1), condition.mask().T
    if not condition.transposed:
        emissions, mask = emissions.contiguous(), mask.contiguous()
    tags = torch.randint(condition.tags, mask.shape)
    ours, peer = _layers(condition.tags, False, emissions.requires_grad_())
    name = f"B={condition.batch} T={condition.length} K={condition.tags}"
    decode, training = _decode_and_loss(name, ours, peer, emissions, tags, mask)
    bind: Callable[..., Call] = compiled if condition.compiled else partial

    def inference(work: str, call: Call, peer_call: Call, check: Callable[..., None] = assert_agree) -> Case:
        return dataclasses.replace(decode, work=work, ours=call, peers={"pytorch-crf": peer_call}, check=check)

    if condition.compiled:  # lists cannot leave a graph
        padded = bind(ours.decode_padded, emissions, mask)
        decode = dataclasses.replace(decode, ours=lambda: padded().T.tolist())
    yield decode
    likelihood = bind(ours, emissions, tags, mask)
    yield inference("CRF loss", likelihood, partial(peer, emissions, tags, mask))
    yield dataclasses.replace(
        training, work="CRF loss + backward", ours=partial(_loss_and_gradients, likelihood, emissions, ours)
    )
    yield inference(
        "CRF marginals",
        bind(ours.marginals, emissions, mask),
        partial(_peer_marginals, peer, emissions, mask),
        partial(assert_agree, tolerance=max(1e-3, torch.finfo(emissions.dtype).eps)),
    )
    yield inference(
        "CRF n-best",
        bind(ours.nbest, emissions, PATHS, mask),
        partial(_peer_best_scores, peer, emissions, mask),
        lambda paths, scores: assert_agree(paths[1], scores),
    )
