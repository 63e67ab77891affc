"""The semantic graph attention network of Ma, Yan and Liu (2021).

`scores` follows the paper from the word vectors on. Our additions stand apart, in gating.py and slot.py.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..tasks.tuning import keep_bottom_layers, tune_top_layers
from .blocks import Aggregation, DynamicConvolution, InteractionLayer, Standardise, prediction_layer
from .config import Config
from .data.batches import Batch, Encoding, Example
from .embedding import embed, load_pair_encoder
from .gating import GatedInteraction
from .slot import Connectives, SlotProbe


class SemanticGAT(nn.Module):
    """The encoder, the word graph and the pooling, with the additions that `config` asks for."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.tokenizer, self.encoder = load_pair_encoder(config)
        self.connectives: Connectives | None = None
        if config.guesses_connectives:
            self.connectives = Connectives(config, self.tokenizer.tokenizer, self.encoder)
        keep_bottom_layers(self.encoder, config.encoder_layers)
        tune_top_layers(self.encoder, config.tuned_layers)

        channels, labels = self.encoder.config.hidden_size, len(config.labels)
        probed = min(config.probed_layers, self.encoder.config.num_hidden_layers) if config.connective_slot else 0
        self.probe = SlotProbe(probed, channels, labels, config.dropout) if probed else None
        self.standardise = Standardise(channels) if config.standardise else nn.Identity()
        self.projection: nn.Module = nn.Identity()
        if config.project_words:
            self.projection = nn.Sequential(nn.Linear(channels, config.hidden, bias=False), nn.Dropout(config.dropout))
            channels = config.hidden

        self.interaction = nn.ModuleList()
        for _ in range(config.gat_layers):
            layer = GatedInteraction if config.gated_graph else InteractionLayer
            self.interaction.append(layer(channels, config.hidden, config.heads, config.dropout))
            channels = channels if config.gated_graph else config.hidden
        self.convolution = DynamicConvolution(channels, config.filters, config.widest_convolution)
        self.aggregation = Aggregation(config.filters)
        pooled = 4 * config.widest_convolution * config.filters
        self.prediction = prediction_layer(pooled, 2 * config.hidden, labels, config.dropout)
        self.log_prior: Tensor  # of the labels in training
        self.register_buffer("log_prior", torch.zeros(labels))

    @property
    def device(self) -> torch.device:
        """Where the weights lie."""
        return self.log_prior.device

    def batch(self, examples: Sequence[Example]) -> Batch:
        """`examples` together, on this model's device."""
        return Batch.of(examples, self.tokenizer.pad, self.device)

    def encode(self, batch: Batch) -> Encoding:
        """Each node's vector (eq. 2 to 4), and what the encoder says at each slot."""
        return embed(batch, self._run_encoder) if batch.encoding is None else batch.encoding

    def _run_encoder(self, ids: Tensor, mask: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        output = self.encoder(input_ids=ids, attention_mask=mask, output_hidden_states=self.config.connective_slot)
        if self.connectives is not None:
            return output.hidden_states[-1], output.logits.flatten(0, 1)[slots]
        if self.probe is not None:
            layers = output.hidden_states[-self.probe.layers :]
            return output.last_hidden_state, torch.cat([layer.flatten(0, 1)[slots] for layer in layers], dim=-1)
        return output.last_hidden_state, output.last_hidden_state.new_empty(len(slots), 0)

    def interact(self, layer: nn.Module, nodes: Tensor, batch: Batch) -> Tensor:
        """One layer over the graph (eq. 6 to 9)."""
        typed = (batch.typed_edge_index, batch.edge_type) if self.config.gated_graph else ()
        return layer(nodes, batch.edge_index, *typed)

    def scores(self, batch: Batch, encoding: Encoding) -> Tensor:
        """The labels' scores before their prior, `[classifiers,B,labels]`: the network's, and the probe's if any."""
        nodes = self.projection(self.standardise(encoding.nodes))
        for layer in self.interaction:
            nodes = self.interact(layer, nodes, batch)
        mask = batch.argument_mask
        arguments = nodes.new_zeros(*mask.shape, nodes.shape[-1]).masked_scatter(mask[..., None], nodes)
        pooled = self.aggregation(self.convolution(arguments), mask)  # eq. 10 to 15
        scores = self.prediction(pooled.view(len(batch.slots), -1)).float()

        if self.connectives is not None:
            scores = scores + self.connectives.label_scores(encoding.slots)
        return scores[None] if self.probe is None else torch.stack([scores, self.probe(encoding.slots).float()])

    def logits(self, batch: Batch) -> Tensor:
        """`[B,labels]`, to predict by. A `balance` of 1 takes the labels to be equally common, and 0 as in training."""
        return self.scores(batch, self.encode(batch)).mean(0) + (1 - self.config.balance) * self.log_prior

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """The mean loss (eq. 16), on examples with one label each.

        With the prior added here, the network need not learn it, and prediction can weaken it (logit adjustment,
        Menon et al. 2021). Each classifier has a loss of its own, so that neither leaves the work to the other.
        """
        batch = self.batch(examples)
        encoding = self.encode(batch)
        relations = [example.relation for example in examples]
        labels = torch.tensor([self.config.label_index(one.labels[0]) for one in relations], device=self.device)
        losses = [functional.cross_entropy(own + self.log_prior, labels) for own in self.scores(batch, encoding)]
        loss = torch.stack(losses).mean()
        if self.connectives is not None:
            known = [(relation.labels[0], relation.connective) for relation in relations]
            loss = loss + self.config.connective_loss_weight * self.connectives.loss(encoding.slots, known)
        return loss
