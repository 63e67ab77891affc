"""The settings of a CRF tagger."""

from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig


class CrfConfig(PreTrainedConfig):
    """A tagger's labels, around its encoder's config.

    It has a model type of its own, so a program that does not know the type refuses the folder instead of loading
    the encoder without its CRF.

    Args:
        text_config: The encoder's config, or its dictionary.
        scheme: "BIO", "BIOES", "BILOU" or "BMES", to which decoding keeps; None for no constraint; or "auto", to tell
            it from the labels.
        classifier_dropout: The share of the encoder's output that training drops.
        knows_words: Whether the model has seen its tokenizer, and so can tell where words start.
        **kwargs: Those of any Hugging Face config, such as `id2label`.
    """

    model_type = "pygraphnlp-crf"
    sub_configs: ClassVar[dict[str, Any]] = {"text_config": AutoConfig}
    has_no_defaults_at_init = True
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["emissions"]  # so that Trainer predicts the logits alone

    def __init__(
        self,
        text_config: PreTrainedConfig | dict[str, Any] | None = None,
        scheme: str | None = "auto",
        classifier_dropout: float = 0.1,
        knows_words: bool = False,
        **kwargs: Any,
    ) -> None:
        self.text_config = AutoConfig.for_model(**text_config) if isinstance(text_config, dict) else text_config
        self.scheme = scheme
        self.classifier_dropout = classifier_dropout
        self.knows_words = knows_words
        super().__init__(**kwargs)
