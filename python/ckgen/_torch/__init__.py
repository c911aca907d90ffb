"""All that needs PyTorch. Its parts call one another, and the first needs the others when it is loaded."""

from .operators import register
from .tensors import call

__all__ = ["call", "register"]
