"""Which of an encoder's weights are trained."""

from typing import Any, Literal

import torch


def set_tuning(model: Any, tuning: str) -> None:
    """Leaves trainable none of the encoder ("frozen"), low-rank adapters ("lora") or all of it ("full")."""
    model.requires_grad_(tuning == "full")
    if tuning == "lora":
        from peft import LoraConfig, inject_adapter_in_model  # slow to import

        inject_adapter_in_model(LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"), model)


def _layers(model: Any, remedy: str) -> torch.nn.ModuleList:
    for module in model.base_model.modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == model.config.num_hidden_layers:
            return module
    raise ValueError(f"the layers of {model.name_or_path!r} cannot be {remedy}")


def keep_bottom_layers(model: Any, count: int | Literal["all"]) -> None:
    """Removes every layer but the first `count`."""
    if count != "all" and count < model.config.num_hidden_layers:
        del _layers(model, "taken apart: set encoder_layers=all")[count:]
        model.config.num_hidden_layers = count


def tune_top_layers(model: Any, count: int | Literal["all"]) -> None:
    """Freezes the embeddings and every layer but the last `count`. A head stays trainable."""
    if count == "all":
        return
    layers = _layers(model, "tuned apart: set tuned_layers=all")
    tuned = layers[max(0, len(layers) - count) :]
    model.base_model.requires_grad_(False)
    tuned.requires_grad_(True)
    # Frozen layers cannot overfit, and on a CPU their dropout is a tenth of the time.
    for module in set(model.base_model.modules()) - set(tuned.modules()):
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
