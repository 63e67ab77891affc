"""Other libraries, which tests compare with."""

import importlib

import pytest
import torch

needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")


def import_peer(name):
    """The module, or else a skip that says why. A peer written for an older torch fails with an AttributeError."""
    try:
        return importlib.import_module(name)
    except (ImportError, AttributeError) as error:
        pytest.skip(f"{name} does not import: {error}", allow_module_level=True)
