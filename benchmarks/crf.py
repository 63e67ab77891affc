"""`nn.CRF` beside pytorch-crf: decoding to lists, and the loss with its gradients."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
import torchcrf
from torch import Tensor

from pygraphnlp.nn import CRF

from .case import Case, Setting


class Shape(NamedTuple):
    batch: int
    length: int
    tags: int
    ragged: bool = False
    batch_first: bool = False


SHAPES = [
    Shape(1, 40, 3),
    Shape(7, 53, 17, ragged=True),
    Shape(32, 128, 9, ragged=True, batch_first=True),
    Shape(64, 256, 37),
    Shape(16, 256, 128, batch_first=True),
]
GPU_SHAPES = [Shape(1024, 128, 17, ragged=True, batch_first=True), Shape(512, 128, 128, batch_first=True)]


def _lengths(shape: Shape, setting: Setting) -> Tensor:
    if not shape.ragged:
        return torch.full((shape.batch,), shape.length)
    if not setting.from_corpus:
        return torch.randint(shape.length // 4, shape.length + 1, (shape.batch,))
    words = [len(sentence.split()) for document in setting.documents for sentence in document.review]
    return torch.tensor(words)[torch.randint(len(words), (shape.batch,))].clamp(1, shape.length)


def _loss_and_gradients(layer: torch.nn.Module, emissions: Tensor, tags: Tensor, mask: Tensor) -> list[Tensor]:
    loss = -layer(emissions, tags, mask)
    leaves = emissions, layer.transitions, layer.start_transitions, layer.end_transitions
    return [loss, *torch.autograd.grad(loss, leaves)]  # type: ignore[arg-type]


def _assert_same_tags(ours: list[list[int]], theirs: list[list[int]]) -> None:
    if ours != theirs:
        raise AssertionError("the decoded tags differ")


def cases(setting: Setting) -> Iterator[Case]:
    for shape in SHAPES + (GPU_SHAPES if setting.on_gpu else []):
        torch.manual_seed(0)
        lengths = _lengths(shape, setting)
        mask = (torch.arange(int(lengths.max())) < lengths[:, None]).to(setting.device)
        name = f"B={shape.batch} T={mask.shape[1]} K={shape.tags}" + " ragged" * shape.ragged
        mask = mask if shape.batch_first else mask.T.contiguous()
        emissions = torch.randn(*mask.shape, shape.tags, device=setting.device, requires_grad=True)
        tags = torch.randint(shape.tags, mask.shape, device=setting.device)

        ours, peer = (layer(shape.tags, shape.batch_first).to(setting.device) for layer in (CRF, torchcrf.CRF))
        # As spread out as trained ones. The narrow initial transitions would let Viterbi skip most tags.
        torch.nn.init.normal_(peer.transitions)
        ours.load_state_dict(peer.state_dict())

        steps = int(lengths.sum())
        product, scores = 2 * steps * shape.tags**2, 4 * steps * shape.tags
        yield Case(
            "CRF decode",
            name,
            partial(ours.decode, emissions.detach(), mask),
            {"pytorch-crf": torch.no_grad()(partial(peer.decode, emissions, mask))},
            flops=product,
            bytes=scores + 8 * steps,
            check=_assert_same_tags,
        )
        yield Case(
            "CRF loss with backward",
            name,
            partial(_loss_and_gradients, ours, emissions, tags, mask),
            {"pytorch-crf": partial(_loss_and_gradients, peer, emissions, tags, mask)},
            flops=3 * product,
            bytes=2 * scores + 8 * steps,
        )
