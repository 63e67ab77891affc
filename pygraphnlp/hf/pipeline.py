"""`pipeline("token-classification")`, with a CRF's marginals as its scores."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import TokenClassificationPipeline
from transformers.pipelines.token_classification import AggregationStrategy

from .config import CrfConfig


class CrfAwarePipeline(TokenClassificationPipeline):
    """Treats any other model as transformers' own pipeline does."""

    model: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._has_crf = isinstance(self.model.config, CrfConfig)
        if self._has_crf and not self.model.config.knows_words:
            self.model.read_tokenizer(self.tokenizer)

    def preprocess(self, *args: Any, **kwargs: Any) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        """Keeps the words of text that comes already split."""
        for inputs in super().preprocess(*args, **kwargs):
            if self._has_crf and inputs.get("word_ids") is not None:
                pairs = itertools.pairwise([None, *inputs["word_ids"]])
                inputs["word_starts"] = torch.tensor([[word not in (None, before) for before, word in pairs]])
            yield inputs

    def postprocess(self, all_outputs: list[dict[str, Any]], *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Adds a last column for all tags but Viterbi's, so that the softmax which follows gives its marginal."""
        for outputs in all_outputs if self._has_crf else []:
            best, tags = outputs["logits"].max(-1, keepdim=True)
            chosen = torch.full_like(outputs["logits"], -torch.inf).scatter(-1, tags, best)
            outputs["logits"] = torch.cat([chosen, (-best.clamp(max=0).expm1()).log()], -1)
        return super().postprocess(all_outputs, *args, **kwargs)

    def gather_pre_entities(self, sentence: str, input_ids: Any, scores: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        """Drops the column that `postprocess` added."""
        scores = scores[:, :-1] if self._has_crf else scores
        return super().gather_pre_entities(sentence, input_ids, scores, *args, **kwargs)

    def aggregate_word(self, entities: list[dict], aggregation_strategy: AggregationStrategy) -> dict:
        """The CRF has tagged the word itself, so its pieces have no votes."""
        return super().aggregate_word(entities, AggregationStrategy.FIRST if self._has_crf else aggregation_strategy)
