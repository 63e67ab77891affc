"""Initialisation inside Hugging Face models."""

from typing import Any

import torch
from torch.nn import Parameter

_MARK = "_is_hf_initialized"


class _InitialiseWhenAsked:
    """An attribute that reads False until Hugging Face sets it. A `__getattr__` would slow every parameter's lookup."""

    def __get__(self, module: "InitialisedOnLoad | None", owner: type | None = None) -> bool:
        if module is not None and module._awaits_values:
            parameters = dict(module.named_parameters(recurse=False))
            if not any(parameter.is_meta for parameter in parameters.values()):
                module._awaits_values = False
                for name, parameter in parameters.items():
                    if not getattr(parameter, _MARK, False):
                        module._initialise(name, parameter)
        return False


class InitialisedOnLoad(torch.nn.Module):
    """A module whose parameters get their first values even when `from_pretrained` finds none in the checkpoint.

    Hugging Face builds a model on the meta device, gives empty memory to what the checkpoint lacks, and initialises
    only the layers that it knows. It first asks each module whether it is initialised: the cue to do it here.
    """

    __jit_ignored_attributes__ = (_MARK,)
    _awaits_values = False
    _is_hf_initialized = _InitialiseWhenAsked()

    def _initialise(self, name: str, parameter: Parameter) -> None:
        raise NotImplementedError

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        super().register_parameter(name, param)
        if param is not None and getattr(self, name).is_meta:
            self._awaits_values = True

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        if self._awaits_values:
            self._awaits_values = any(parameter.is_meta for parameter in self.parameters(recurse=False))

    def __dir__(self) -> list[str]:
        # A tool that reads every attribute must not give the cue.
        return [name for name in super().__dir__() if name != _MARK]
