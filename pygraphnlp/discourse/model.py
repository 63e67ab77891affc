"""The semantic graph attention network of Ma, Yan and Liu (2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..tasks.encoders import load_encoder, longest_input
from ..tasks.tuning import tune_top_layers
from .blocks import Aggregation, DynamicConvolution, InteractionLayer, Standardise, prediction_layer
from .config import Config
from .data.batches import Batch, Example
from .data.pieces import PairTokenizer
from .slot import Connectives

_PIECES_ENCODED_TOGETHER = 4096


class SemanticGAT(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        tokenizer, self.encoder = load_encoder(config.encoder, language_model=config.connective_slot)
        if self.encoder.config.is_encoder_decoder:
            raise ValueError(f"{config.encoder!r} has a decoder too: choose an encoder like BERT")
        if self.encoder.config.model_type == "deberta" and config.precision != "fp32":
            raise ValueError(f"{config.encoder!r} overflows in bfloat16: set precision=fp32")
        self.tokenizer = PairTokenizer(tokenizer, longest_input(tokenizer, self.encoder), config.connective_slot)
        self.pad_id = tokenizer.pad_token_id or 0
        self.connectives = Connectives(config, tokenizer, self.encoder) if config.connective_slot else None
        tune_top_layers(self.encoder, config.tuned_layers)

        widths = [self.encoder.config.hidden_size] + [config.hidden] * config.gat_layers
        self.standardise = Standardise(widths[0]) if config.standardise else nn.Identity()
        self.interaction = nn.ModuleList(
            InteractionLayer(width, config.hidden, config.heads, config.dropout) for width in widths[:-1]
        )
        self.convolution = DynamicConvolution(widths[-1], config.filters, config.widest_convolution)
        self.aggregation = Aggregation(config.filters)
        pooled = 4 * config.widest_convolution * config.filters
        self.prediction = prediction_layer(pooled, 2 * config.hidden, len(config.labels), config.dropout)
        self.log_prior: Tensor  # of the labels in training
        self.register_buffer("log_prior", torch.zeros(len(config.labels)))

    @property
    def device(self) -> torch.device:
        return self.log_prior.device

    def batch(self, examples: Sequence[Example]) -> Batch:
        return Batch.of(examples, self.pad_id, self.device)

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Each node's vector, the mean of its pieces', and the scores of the connectives at each slot."""
        rows = max(1, _PIECES_ENCODED_TOGETHER // batch.ids.shape[1])  # one long pair may fill hundreds
        parts = map(self._encode, batch.ids.split(rows), batch.attention_mask.split(rows))
        pieces, *guesses = (torch.cat(outputs).flatten(0, 1) for outputs in zip(*parts, strict=True))
        nodes = functional.embedding_bag(batch.node_pieces, pieces.float(), batch.node_starts)
        return self.standardise(nodes), guesses[0][batch.slots].float() if guesses else None

    def _encode(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        has_slot = self.connectives is not None
        output = self.encoder(input_ids=ids, attention_mask=mask, output_hidden_states=has_slot)
        return (output.hidden_states[-1], output.logits) if has_slot else (output.last_hidden_state,)

    def evidence(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The labels' scores `[B,labels]` before their prior, and the connectives' scores."""
        nodes, guesses = self.embed(batch)
        for layer in self.interaction:
            nodes = layer(nodes, batch.edge_index)
        mask = batch.argument_mask
        arguments = nodes.new_zeros(*mask.shape, nodes.shape[-1]).masked_scatter(mask[..., None], nodes)
        pooled = self.aggregation(self.convolution(arguments), mask)
        scores = self.prediction(pooled.view(len(batch.slots), -1)).float()
        if self.connectives is not None and guesses is not None:
            scores = scores + self.connectives.label_scores(guesses)
        return scores, guesses

    def probabilities(self, examples: Sequence[Example]) -> Tensor:
        """A `balance` of 1 takes the labels to be equally common, and 0 as common as in training."""
        scores, _ = self.evidence(self.batch(examples))
        return (scores + (1 - self.config.balance) * self.log_prior).softmax(-1)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """The mean loss (eq. 16), on examples with one label each.

        With the prior added here, the network need not learn it, and prediction can weaken it (logit adjustment,
        Menon et al. 2021).
        """
        scores, guesses = self.evidence(self.batch(examples))
        relations = [example.relation for example in examples]
        labels = [self.config.label_index(relation.labels[0]) for relation in relations]
        loss = functional.cross_entropy(scores + self.log_prior, torch.tensor(labels, device=self.device))
        if self.connectives is not None and guesses is not None:
            known = [(relation.labels[0], relation.connective) for relation in relations]
            loss = loss + self.config.connective_loss_weight * self.connectives.loss(guesses, known)
        return loss

    def attention(self, example: Example) -> list[tuple[Tensor, Tensor]]:
        """Each layer's `edge_index`, with self-loops, and those edges' weights, as the mean over its heads."""
        batch = self.batch([example])
        nodes, _ = self.embed(batch)
        layers = []
        for layer in self.interaction:
            _, (edges, weights) = layer.gat(nodes, batch.edge_index, return_attention_weights=True)  # type: ignore[operator]
            layers.append((edges, weights.float().mean(-1)))
            nodes = layer(nodes, batch.edge_index)
        return layers
