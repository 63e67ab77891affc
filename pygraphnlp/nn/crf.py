"""A drop-in for pytorch-crf's layer."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ..ops import _crf_lists
from ..ops.crf import path_score
from .tag_schemes import Transition


class CRF(nn.Module):
    """A linear-chain conditional random field.

    Emissions are `[T,B,K]`, and tags and masks `[T,B]`; with `batch_first`, `[B,T,K]` and `[B,T]`. A masked
    position is skipped wherever it stands, and so is one whose tag is `ignore_index`. `forbidden` holds the
    pairs `(from, to)` that no path may take, with None for the start or the end: see `forbidden_transitions`.
    """

    __constants__ = ("_is_constrained",)
    __jit_ignored_attributes__ = ("forbidden",)

    transition_penalty: Tensor
    start_penalty: Tensor
    end_penalty: Tensor

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        ignore_index: int = -100,
        forbidden: Iterable[Transition] = (),
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        super().__init__()
        self.num_tags = num_tags
        self.batch_first = batch_first
        self.ignore_index = ignore_index
        self.forbidden = tuple((source, target) for source, target in forbidden)
        for pair in self.forbidden:
            if pair == (None, None) or any(tag is not None and tag not in range(num_tags) for tag in pair):
                raise ValueError(f"forbidden must hold pairs of tags in [0, {num_tags}) or None, got {pair}")
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        self._is_constrained = bool(self.forbidden)
        self._awaits_values = self.transitions.is_meta
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws every transition score from U(-0.1, 0.1)."""
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -0.1, 0.1)
        self._write_penalties(self.transitions)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_tags={self.num_tags})"

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """The log-likelihood of `tags`, or minus the loss. `reduction` is none, sum, mean or token_mean."""
        self._validate(emissions, tags, mask)
        emissions, transitions, start, end = self._scores(emissions)
        return ops.crf_log_likelihood(
            emissions,
            tags,
            transitions,
            start,
            end,
            mask,
            self.ignore_index,
            reduction,
            self.batch_first,
            True,
        )

    @torch.jit.export
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Each sequence's best tags, one for each position that the mask has on."""
        self._validate(emissions, None, mask)
        if not torch.jit.is_scripting() and not torch.compiler.is_compiling():
            emissions, transitions, start, end = self._scores(emissions)
            return _crf_lists.best_tag_lists(emissions, transitions, start, end, mask, self.batch_first)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        tags = ops.crf_viterbi(emissions, transitions, start, end, mask, True)[0]
        return _crf_lists.select_lists(tags, mask)

    @torch.jit.export
    def decode_padded(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The best tags, shaped like the mask and -1 where it is off. This compiles and exports."""
        return self.viterbi(emissions, mask)[0]

    @torch.jit.export
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The tags of `decode_padded`, and each path's score `[B]`."""
        self._validate(emissions, None, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        tags, scores = ops.crf_viterbi(emissions, transitions, start, end, mask, True)
        return tags if self.batch_first else tags.t(), scores

    @torch.jit.export
    def nbest(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The `n` best paths in order: tags `[T,n,B]` (`[B,n,T]` if `batch_first`) and scores `[B,n]`."""
        self._validate(emissions, None, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        tags, scores = ops.crf_nbest(emissions, transitions, n, start, end, mask, True)
        return tags if self.batch_first else tags.transpose(0, 2), scores

    @torch.jit.export
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each tag at each position, shaped like the emissions, and 0 where masked."""
        self._validate(emissions, None, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        marginals = ops.crf_marginals(emissions, transitions, start, end, mask, True)
        return marginals if self.batch_first else marginals.transpose(0, 1)

    def score(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """`[B]`: the sum of the scores along `tags`. Unlike a decoded path's score, it has a gradient."""
        self._validate(emissions, tags, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        tags = tags if self.batch_first else tags.t()
        return path_score(emissions, tags, transitions, start, end, mask, self.ignore_index)

    def _validate(self, emissions: Tensor, tags: Tensor | None = None, mask: Tensor | None = None) -> None:
        """The messages are pytorch-crf's. The kernels check the values."""
        shape = emissions.shape
        if len(shape) != 3:
            raise ValueError(f"emissions must have dimension of 3, got {len(shape)}")
        if shape[2] != self.num_tags:
            raise ValueError(f"expected last dimension of emissions is {self.num_tags}, got {shape[2]}")
        if tags is not None:
            _check_positions("tags", tags, shape[0], shape[1])
        if mask is not None:
            _check_positions("mask", mask, shape[0], shape[1])

    def _scores(self, emissions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        transitions: Tensor = self.transitions
        start: Tensor = self.start_transitions
        end: Tensor = self.end_transitions
        if self._is_constrained:
            transitions = transitions + self.transition_penalty
            start, end = start + self.start_penalty, end + self.end_penalty
        # The ops refuse to mix float64 with other types, where pytorch-crf promotes.
        if emissions.dtype == torch.float64:
            return emissions, transitions.double(), start.double(), end.double()
        if transitions.dtype == torch.float64:
            emissions = emissions.double()
        return emissions, transitions, start, end

    def _op_inputs(
        self, emissions: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        emissions, transitions, start, end = self._scores(emissions)
        if self.batch_first:
            return emissions, transitions, start, end, mask
        return emissions.transpose(0, 1), transitions, start, end, None if mask is None else mask.t()

    def _write_penalties(self, like: Tensor) -> None:
        if not self.forbidden:
            return
        edge = self.num_tags  # stands for the start as a row, and for the end as a column
        pairs = [[edge if tag is None else tag for tag in pair] for pair in self.forbidden]
        table = torch.zeros(edge + 1, edge + 1, dtype=like.dtype, device="cpu")
        table[torch.tensor(pairs, device="cpu").unbind(1)] = -math.inf
        parts = table[:edge, :edge], table[edge, :edge], table[:edge, edge]
        for name, part in zip(("transition_penalty", "start_penalty", "end_penalty"), parts, strict=True):
            # Outside the state dict, which so stays pytorch-crf's.
            self.register_buffer(name, part.contiguous().to(like.device, copy=True), persistent=False)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        if self._awaits_values and not self.transitions.is_meta:
            self._awaits_values = False
            self._write_penalties(self.transitions)

    def __getattr__(self, name: str) -> Any:
        # Hugging Face builds a model on the meta device, gives empty memory to what the checkpoint lacks, and
        # initialises only layers that it knows. It first asks each for this attribute: the cue to do it here.
        if name == "_is_hf_initialized" and self._awaits_values and not self.transitions.is_meta:
            self._awaits_values = False
            for parameter in self.parameters():
                if not getattr(parameter, name, False):
                    nn.init.uniform_(parameter, -0.1, 0.1)
            self._write_penalties(self.transitions)
        return super().__getattr__(name)


def _check_positions(name: str, tensor: Tensor, first: int, second: int) -> None:
    shape = tensor.shape
    if len(shape) != 2 or shape[0] != first or shape[1] != second:
        sizes = ", ".join([str(size) for size in shape]) + ("," if len(shape) == 1 else "")
        received = f"got ({first}, {second}) and ({sizes})"
        raise ValueError(f"the first two dimensions of emissions and {name} must match, {received}")
