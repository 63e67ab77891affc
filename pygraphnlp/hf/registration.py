"""Makes the tagger known to transformers and peft."""

from transformers import AutoConfig, AutoModel, AutoModelForTokenClassification, TokenClassificationPipeline
from transformers.pipelines import PIPELINE_REGISTRY
from transformers.utils import is_peft_available

from .config import CrfConfig
from .model import CrfForTokenClassification
from .pipeline import CrfAwarePipeline

# The query and value projections of the common encoders, which peft would choose for each by its model type.
_LORA_TARGETS = ["query", "value", "q_lin", "v_lin", "query_proj", "value_proj", "q_proj", "v_proj", "q", "v", "Wqkv"]


def register() -> None:
    """Changes nothing for other models."""
    AutoConfig.register(CrfConfig.model_type, CrfConfig, exist_ok=True)
    for loader in (AutoModel, AutoModelForTokenClassification):
        loader.register(CrfConfig, CrfForTokenClassification, exist_ok=True)
    task = PIPELINE_REGISTRY.supported_tasks["token-classification"]
    stock = TokenClassificationPipeline
    # The registry holds a class or its name. A user's own pipeline stays, and still gets Viterbi's tags.
    if task["impl"] in (stock, f"{stock.__module__}.{stock.__name__}"):
        task["impl"] = CrfAwarePipeline
    if is_peft_available():
        from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING

        TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING[CrfConfig.model_type] = _LORA_TARGETS
