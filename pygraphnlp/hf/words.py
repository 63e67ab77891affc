"""Where words start, from token ids alone, since a model is called without its tokenizer."""

import unicodedata
from typing import Any

import torch
from torch import Tensor, nn

# A piece starts a word if its own score plus that of the piece before it is positive.
_STARTS, _CONTINUES, _NEVER = 1.0, 0.0, -2.0
_ENDS_A_WORD, _MAY_GO_ON, _MUST_GO_ON = 1.0, 0.0, -1.0
_SPACE_MARKS = ("▁", "Ġ")  # of SentencePiece, and of byte-level BPE


class WordStarts(nn.Module):
    """Until `read` has seen a tokenizer, every piece is a word."""

    scores: Tensor

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        # Floating point, which weight averaging leaves as it is. The last row serves tokens that are added later.
        self.register_buffer("scores", torch.ones(vocabulary_size + 1, 2))

    def read(self, tokenizer: Any) -> None:
        """Scores each piece of the tokenizer's vocabulary."""
        pieces = {index: piece for piece, index in tokenizer.get_vocab().items() if index < len(self.scores) - 1}
        mark = max(("##", *_SPACE_MARKS), key=lambda mark: sum(piece.startswith(mark) for piece in pieces.values()))
        has_marks = any(piece.startswith(mark) for piece in pieces.values())
        added = set(tokenizer.get_added_vocab().values())
        framing = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id, tokenizer.mask_token_id}
        rows = [(_STARTS, _ENDS_A_WORD)] * len(self.scores)
        for index, piece in pieces.items():
            if index in framing:
                rows[index] = _NEVER, _ENDS_A_WORD
            elif has_marks and index not in added:
                text = tokenizer.convert_tokens_to_string([piece]) if mark == "Ġ" else piece
                rows[index] = _piece_scores(piece, text, mark)
        self.scores = torch.tensor(rows, device=self.scores.device)

    def forward(self, input_ids: Tensor) -> Tensor:
        """`[B,T]` ids to `[B,T]`, true at each word's first piece."""
        own, after = self.scores[input_ids.clamp(max=len(self.scores) - 1)].unbind(-1)
        return own + nn.functional.pad(after[:, :-1], (1, 0), value=_ENDS_A_WORD) > 0.5


def _piece_scores(piece: str, text: str, mark: str) -> tuple[float, float]:
    if mark == "##":
        return _CONTINUES if piece.startswith(mark) else _STARTS, _MAY_GO_ON
    if piece == mark:
        return _STARTS, _MUST_GO_ON
    starts = piece.startswith(mark) or _stands_alone(text[:1])
    return _STARTS if starts else _CONTINUES, _ENDS_A_WORD if _stands_alone(text[-1:]) else _MAY_GO_ON


def _stands_alone(character: str) -> bool:
    """Punctuation, line breaks and Chinese characters, around which BERT's tokenizer would split too."""
    if not character or character in "\ufffd▁":  # part of a character's bytes, or the mark
        return False
    return unicodedata.category(character)[0] in "PSZC" or unicodedata.name(character, "").startswith("CJK")
