"""A CRF tagger for Hugging Face's Trainer, Auto classes and pipeline. Importing this teaches them to load one."""

from .._extras import needs_extra

with needs_extra("models"):
    from .config import CrfConfig
    from .model import CrfForTokenClassification, CrfTaggerOutput
    from .registration import register

register()

__all__ = ["CrfConfig", "CrfForTokenClassification", "CrfTaggerOutput"]
