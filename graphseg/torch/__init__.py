"""A conditional random field as a PyTorch layer, and losses whose gradients come from engines."""

from ..core.errors import require

require("torch", "torch", "graphseg.torch")

from .crf import CRF  # noqa: E402
from .losses import hinge_loss, negative_log_likelihood  # noqa: E402

__all__ = ["CRF", "hinge_loss", "negative_log_likelihood"]
