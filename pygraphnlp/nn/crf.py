"""A drop-in for pytorch-crf's layer."""

import math
from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn

from .. import ops
from ..ops import _crf_lists
from ..ops._torch import parameter
from ..ops.crf import path_score
from ._pretrained import InitialisedOnLoad
from .tag_schemes import Transition

_PENALTIES = ("transition_penalty", "start_penalty", "end_penalty")
_NO_PENALTIES = (None, None, None)


class CRF(InitialisedOnLoad):
    """A linear-chain conditional random field.

    Shapes are given for `batch_first`. Otherwise B and T change places in each that has both. A masked position is
    skipped wherever it stands, and so is one whose tag is `ignore_index`.

    Args:
        num_tags: K.
        batch_first: Whether the batch comes before time.
        ignore_index: The tag of a position to skip.
        forbidden: The pairs of tags `(from, to)` that no path may take, with None for the start or the end.
            `forbidden_transitions` lists them for a tagging scheme.
        constrain_training: False applies `forbidden` to decoding and marginals only, as AllenNLP does, so that gold
            tags which break the scheme still have a finite loss.
    """

    __constants__ = ("_is_constrained",)
    __jit_ignored_attributes__ = (*InitialisedOnLoad.__jit_ignored_attributes__, "forbidden")  # type: ignore[assignment]

    transition_penalty: Tensor
    start_penalty: Tensor
    end_penalty: Tensor
    constrain_training = True  # for layers that were pickled without it

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        ignore_index: int = -100,
        forbidden: Iterable[Transition] = (),
        constrain_training: bool = True,
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        super().__init__()
        self.num_tags = num_tags
        self.batch_first = batch_first
        self.ignore_index = ignore_index
        self.constrain_training = constrain_training
        self.forbidden = tuple((source, target) for source, target in forbidden)
        for pair in self.forbidden:
            if pair == (None, None) or any(tag is not None and tag not in range(num_tags) for tag in pair):
                raise ValueError(f"forbidden must hold pairs of tags in [0, {num_tags}) or None, got {pair}")
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        self._is_constrained = bool(self.forbidden)
        self._write_penalties()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws every transition score from U(-0.1, 0.1)."""
        for name in ("start_transitions", "end_transitions", "transitions"):
            self._initialise(name, getattr(self, name))

    def _initialise(self, name: str, scores: nn.Parameter) -> None:
        nn.init.uniform_(scores, -0.1, 0.1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_tags={self.num_tags})"

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """The log-likelihood of `tags`, which is minus the loss.

        Args:
            emissions: `[B,T,K]`, each tag's score at each position.
            tags: `[B,T]`, the gold tags.
            mask: `[B,T]`, non-zero at real positions.
            reduction: "none", "sum", "mean" over sequences, or "token_mean".

        Returns:
            A scalar, or `[B]` with no reduction.
        """
        self._validate(emissions, tags, mask)
        emissions, transitions, start, end = self._scores(emissions, constrained=self.constrain_training)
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
            validate=True,
        )

    @torch.jit.export
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """The best tags, by Viterbi's algorithm.

        Args:
            emissions: `[B,T,K]`.
            mask: `[B,T]`, non-zero at real positions.

        Returns:
            A list for each sequence, with a tag for each real position.
        """
        if not torch.jit.is_scripting() and not torch.compiler.is_compiling():
            return self._decode_eagerly(emissions, mask)
        self._validate(emissions, None, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        tags = ops.crf_viterbi(emissions, transitions, start, end, mask, True)[0]
        return _crf_lists.select_lists(tags, mask)

    @torch.jit.export
    def decode_padded(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """`decode` as a tensor, so that it compiles and exports.

        Args:
            emissions: `[B,T,K]`.
            mask: `[B,T]`, non-zero at real positions.

        Returns:
            `[B,T]`, with -1 where masked.
        """
        return self.viterbi(emissions, mask)[0]

    @torch.jit.export
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The best paths, with their scores.

        Args:
            emissions: `[B,T,K]`.
            mask: `[B,T]`, non-zero at real positions.

        Returns:
            The tags of `decode_padded`, and scores `[B]`, which carry no gradient.
        """
        self._validate(emissions, None, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        tags, scores = ops.crf_viterbi(emissions, transitions, start, end, mask, True)
        return tags if self.batch_first else tags.t(), scores

    @torch.jit.export
    def nbest(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The `n` best paths, best first.

        Args:
            emissions: `[B,T,K]`.
            n: How many paths.
            mask: `[B,T]`, non-zero at real positions.

        Returns:
            Tags `[B,n,T]` and scores `[B,n]`. A path that does not exist has tags of -1 and a score of -inf.
        """
        self._validate(emissions, None, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        tags, scores = ops.crf_nbest(emissions, transitions, n, start, end, mask, True)
        return tags if self.batch_first else tags.transpose(0, 2), scores

    @torch.jit.export
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each tag at each position.

        Args:
            emissions: `[B,T,K]`.
            mask: `[B,T]`, non-zero at real positions.

        Returns:
            `[B,T,K]`, with 0 where masked.
        """
        self._validate(emissions, None, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask)
        marginals = ops.crf_marginals(emissions, transitions, start, end, mask, True)
        return marginals if self.batch_first else marginals.transpose(0, 1)

    def score(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """The sum of the scores along `tags`. Unlike a decoded path's score, it has a gradient.

        Args:
            emissions: `[B,T,K]`.
            tags: `[B,T]`.
            mask: `[B,T]`, non-zero at real positions.

        Returns:
            `[B]`.
        """
        self._validate(emissions, tags, mask)
        emissions, transitions, start, end, mask = self._op_inputs(emissions, mask, self.constrain_training)
        tags = tags if self.batch_first else tags.t()
        return path_score(emissions, tags, transitions, start, end, mask, self.ignore_index)

    def _decode_eagerly(self, emissions: Tensor, mask: Tensor | None) -> list[list[int]]:
        transitions = parameter(self, "transitions")
        start, end = parameter(self, "start_transitions"), parameter(self, "end_transitions")
        penalties: Any = _NO_PENALTIES
        if self._is_constrained:
            penalties = self._penalties(transitions.device)
        lists = _crf_lists.quick_tag_lists(emissions, transitions, start, end, mask, self.batch_first, penalties)
        if lists is not None:
            return lists
        self._validate(emissions, None, mask)
        return _crf_lists.best_tag_lists(*self._scores(emissions, constrained=True), mask, self.batch_first)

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

    def _scores(self, emissions: Tensor, constrained: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        transitions: Tensor = self.transitions
        start: Tensor = self.start_transitions
        end: Tensor = self.end_transitions
        if self._is_constrained:  # noqa: SIM102 (TorchScript skips a branch on a constant)
            if constrained:
                penalties = self._penalties(transitions.device)
                transitions, start, end = transitions + penalties[0], start + penalties[1], end + penalties[2]
        # The ops refuse to mix float64 with other types, where pytorch-crf promotes.
        if emissions.dtype == torch.float64:
            return emissions, transitions.double(), start.double(), end.double()
        if transitions.dtype == torch.float64:
            emissions = emissions.double()
        return emissions, transitions, start, end

    def _op_inputs(
        self, emissions: Tensor, mask: Tensor | None, constrained: bool = True
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        emissions, transitions, start, end = self._scores(emissions, constrained)
        if self.batch_first:
            return emissions, transitions, start, end, mask
        return emissions.transpose(0, 1), transitions, start, end, None if mask is None else mask.t()

    def _write_penalties(self) -> None:
        """0 or -inf for each parameter. They are not buffers, which averaging makes NaN and `to_empty` erases."""
        if not self.forbidden:
            return
        edge = self.num_tags  # stands for the start as a row, and for the end as a column
        pairs = [[edge if tag is None else tag for tag in pair] for pair in self.forbidden]
        table = torch.zeros(edge + 1, edge + 1, dtype=torch.float32, device="cpu")
        table[torch.tensor(pairs, device="cpu").unbind(1)] = -math.inf
        parts = table[:edge, :edge], table[edge, :edge], table[:edge, edge]
        for name, part in zip(_PENALTIES, parts, strict=True):
            setattr(self, name, part.clone(memory_format=torch.contiguous_format))
        self._move_penalties()

    def _move_penalties(self) -> None:
        if self._is_constrained and not self.transitions.is_meta:
            for name in _PENALTIES:
                setattr(self, name, getattr(self, name).to(self.transitions.device))

    def _penalties(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        if self.transition_penalty.device == device:
            return self.transition_penalty, self.start_penalty, self.end_penalty
        if not torch.jit.is_scripting() and not torch.compiler.is_compiling():
            self._move_penalties()  # a loader has put the parameters in place without moving the module
        return self.transition_penalty.to(device), self.start_penalty.to(device), self.end_penalty.to(device)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)
        self._move_penalties()
        return self


def _check_positions(name: str, tensor: Tensor, first: int, second: int) -> None:
    shape = tensor.shape
    if len(shape) != 2 or shape[0] != first or shape[1] != second:
        sizes = ", ".join([str(size) for size in shape]) + ("," if len(shape) == 1 else "")
        received = f"got ({first}, {second}) and ({sizes})"
        raise ValueError(f"the first two dimensions of emissions and {name} must match, {received}")
