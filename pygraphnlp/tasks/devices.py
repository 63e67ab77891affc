"""The device and the precision that a model runs in."""

import torch


def choose_device(device: str | torch.device | None) -> torch.device:
    """`device`, or if that is None, the GPU if there is one."""
    chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("this torch sees no CUDA device: use the CPU")
    return chosen


def _uses_bfloat16(device: torch.device, precision: str) -> bool:
    """A `precision` of "auto" is bfloat16 where the processor has instructions for it, and so is faster."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context in which a model runs in `precision`: "fp32", "bf16" or "auto"."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_uses_bfloat16(device, precision))


def cast_for_prediction(model: torch.nn.Module, device: torch.device, precision: str) -> None:
    """Rounds once the weights that `autocast` would round on every call."""
    if _uses_bfloat16(device, precision):
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                module.bfloat16()
