"""Any Hugging Face encoder with a CRF head."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
import transformers
from torch import Tensor, nn
from transformers.utils import ModelOutput, can_return_tuple

from ..nn import CRF, forbidden_transitions
from ..nn._pretrained import InitialisedOnLoad
from ..nn.tag_schemes import inside_tags, scheme_of
from .config import CrfConfig
from .words import WordStarts

IGNORED = -100
_WEIGHT_SCALE = 0.02  # as in transformers' own heads
_RIVAL_MARGIN = 1e-3  # in log-probability; enough for float32 to keep the order
_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)


@dataclass
class CrfTaggerOutput(ModelOutput):
    """What `CrfForTokenClassification` returns.

    Attributes:
        loss: With `labels`, their negative log-likelihood for each labelled position.
        logits: `[B,T,K]`. In evaluation mode, `logits.max(-1)` gives Viterbi's tags and the logs of their marginal
            probabilities. In training mode, the emissions.
        emissions: `[B,T,K]`, the scores that the CRF reads.
        hidden_states, attentions: The encoder's, if they were asked for.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    emissions: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None


class CrfHead(InitialisedOnLoad):
    """The projection to tags and the CRF.

    peft trains and saves the module called `classifier`, and would leave out a CRF beside it. It would also put an
    adapter on a `Linear` inside it, so the projection is a pair of parameters.
    """

    def __init__(self, config: Any) -> None:
        super().__init__()
        labels = [config.id2label[tag] for tag in range(config.num_labels)]
        scheme = scheme_of(labels) if config.scheme == "auto" else config.scheme
        forbidden = forbidden_transitions(labels, scheme) if scheme else ()
        self.inside_tags = inside_tags(labels, scheme)
        self.dropout = nn.Dropout(config.classifier_dropout)
        self.weight = nn.Parameter(torch.empty(len(labels), config.text_config.hidden_size))
        self.bias = nn.Parameter(torch.empty(len(labels)))
        self.crf = CRF(len(labels), batch_first=True, forbidden=forbidden, constrain_training=False)
        for name, parameter in self.named_parameters(recurse=False):
            self._initialise(name, parameter)

    def _initialise(self, name: str, parameter: nn.Parameter) -> None:
        nn.init.normal_(parameter, std=_WEIGHT_SCALE if name == "weight" else 0)

    def forward(self, states: Tensor, labels: Tensor | None, words: Tensor | None) -> tuple[Tensor, Any, Tensor]:
        """The emissions, the summed loss if there are `labels`, and the logits, decoded if there are `words`."""
        emissions = nn.functional.linear(self.dropout(states).to(self.weight.dtype), self.weight, self.bias)
        loss = None if labels is None else -self.crf(emissions, labels)
        return emissions, loss, emissions if words is None else self._decoded_logits(emissions, words)

    def _decoded_logits(self, emissions: Tensor, words: Tensor) -> Tensor:
        """Log-marginals, altered so that the argmax which every program takes of them is Viterbi's tag."""
        positions = torch.arange(words.shape[1], device=words.device)
        words = words | ((positions == 0) & ~words.any(1, keepdim=True))  # the layer refuses an empty row
        first_piece = (positions * words).cummax(1).values
        marginals = self.crf.marginals(emissions, words)
        logs = marginals.clamp(min=torch.finfo(marginals.dtype).tiny).log()
        logs = logs.gather(1, first_piece[..., None].expand_as(logs))
        tags = self.crf.decode_padded(emissions, words).gather(1, first_piece).clamp(min=0)
        best = logs.gather(2, tags[..., None])
        tags = tags.where(words, tags.new_tensor(self.inside_tags)[tags])
        return logs.minimum(best - _RIVAL_MARGIN).scatter(2, tags[..., None], best)


class CrfForTokenClassification(transformers.PreTrainedModel):
    """A token tagger whose CRF runs over words, each read at its first piece. Start with `from_pretrained`.

    Args:
        config: The labels, and the encoder's config.
        encoder: A model of that config; by default, a new one with random weights.
    """

    config_class = CrfConfig
    base_model_prefix = "encoder"
    accepts_loss_kwargs = True
    supports_gradient_checkpointing = True
    _keep_in_fp32_modules_strict: ClassVar[list[str]] = ["classifier"]  # type: ignore[misc]
    # The encoder checks these itself.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = _supports_attention_backend = True

    def __init__(self, config: CrfConfig, encoder: transformers.PreTrainedModel | None = None) -> None:
        super().__init__(config)
        text_config: Any = config.text_config
        self.encoder = encoder or _encoder_loader(text_config).from_config(text_config)
        if "add_pooling_layer" in inspect.signature(type(self.encoder)).parameters:
            self.encoder.pooler = None  # it would get no gradient, which distributed training refuses
        self.word_starts = WordStarts(getattr(text_config, "vocab_size", 0))
        self.classifier = CrfHead(config)
        self.post_init()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        """Loads a saved tagger, or puts a new head on an encoder.

        Args:
            pretrained_model_name_or_path: A name on the hub, or a folder.
            *args: Passed on to transformers.
            **kwargs: transformers' own, such as `id2label` and `dtype`. For a new head, also `scheme` and
                `classifier_dropout`, as in `CrfConfig`, and `tokenizer`, if it is not stored with the encoder.

        Returns:
            The tagger, in evaluation mode.
        """
        name = pretrained_model_name_or_path
        hub = {option: kwargs[option] for option in _HUB_OPTIONS if option in kwargs}
        stored = transformers.AutoConfig.from_pretrained(name, **hub)
        if isinstance(stored, CrfConfig):
            return super().from_pretrained(name, *args, **kwargs)

        tokenizer = kwargs.pop("tokenizer", None) or transformers.AutoTokenizer.from_pretrained(name, **hub)
        own = {option: kwargs.pop(option) for option in ("scheme", "classifier_dropout") if option in kwargs}
        encoder = _encoder_loader(stored).from_pretrained(name, *args, **kwargs)
        id2label = {int(tag): label for tag, label in encoder.config.id2label.items()}
        labels: Any = {"id2label": id2label, "label2id": {label: tag for tag, label in id2label.items()}}
        attention = encoder.config._attn_implementation
        model = cls(CrfConfig(encoder.config, attn_implementation=attention, **labels, **own), encoder)
        # transformers makes up a tokenizer of special tokens alone for a folder that has none.
        if len(tokenizer) > len(tokenizer.all_special_tokens):
            model.read_tokenizer(tokenizer)
        for module in (model.word_starts, model.classifier):
            module.to(encoder.device)
        return model.eval()

    @property
    def crf(self) -> CRF:
        """The CRF layer, for its other calls, such as `nbest`.

        Returns:
            The layer, which is batch first.
        """
        return self.classifier.crf

    def read_tokenizer(self, tokenizer: Any) -> None:
        """Learns where words start, which is saved with the model. `from_pretrained` does this if it can.

        Args:
            tokenizer: The encoder's.
        """
        self.word_starts.read(tokenizer)
        self.config.knows_words = True

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        word_starts: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> CrfTaggerOutput:
        """Scores a batch, and in evaluation mode decodes it.

        Args:
            input_ids, attention_mask, token_type_ids, position_ids: `[B,T]`, as the encoder takes them.
            inputs_embeds: `[B,T,H]`, in place of `input_ids`.
            labels: `[B,T]`, with -100 wherever the CRF should skip, as at special tokens and words' later pieces.
            word_starts: `[B,T]`, true at the positions to decode. By default, those that `labels` do not skip, or else
                each word's first piece.
            num_items_in_batch: The loss's divisor, which Trainer sets to the labels in all accumulated batches.
            **kwargs: Passed on to the encoder.

        Returns:
            The loss and the logits.
        """
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}
        inputs |= {"position_ids": position_ids, "inputs_embeds": inputs_embeds, **kwargs}
        encoded = self.encoder(**{name: value for name, value in inputs.items() if value is not None}, return_dict=True)
        states = encoded.last_hidden_state
        real = states.new_ones(states.shape[:2]) if attention_mask is None else attention_mask
        real = real.to(states.device) != 0
        if labels is not None:
            labels = labels.to(states.device).masked_fill(~real, IGNORED)
        words = None if self.training else self._words(input_ids, labels, word_starts, real)
        emissions, loss, logits = self.classifier(states, labels, words)
        if labels is not None:
            count = (labels != IGNORED).sum() if num_items_in_batch is None else num_items_in_batch
            loss = loss / torch.as_tensor(count, device=loss.device).clamp(min=1)
        return CrfTaggerOutput(loss, logits, emissions, encoded.get("hidden_states"), encoded.get("attentions"))

    def _words(self, input_ids: Tensor | None, labels: Tensor | None, given: Tensor | None, real: Tensor) -> Tensor:
        if given is not None:
            return real.logical_and(given.to(real.device))
        labelled = torch.zeros_like(real) if labels is None else labels != IGNORED
        if input_ids is not None and self.config.knows_words:
            guessed = self.word_starts(input_ids).to(real.device) & real
        elif labels is None:
            message = "the tagger cannot tell where words start, so it tags every piece"
            warnings.warn(f"{message}: pass word_starts, or call read_tokenizer and pass input_ids", stacklevel=2)
            return real
        else:
            guessed = real
        return labelled.where(labelled.any(1, keepdim=True), guessed)


def _encoder_loader(config: transformers.PreTrainedConfig) -> Any:
    """Of a model with a decoder too, such as T5, the first gives the encoder alone."""
    is_listed = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    return transformers.AutoModelForTextEncoding if is_listed else transformers.AutoModel
