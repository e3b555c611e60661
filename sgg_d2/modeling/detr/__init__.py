"""A pretrained DETR from the Hugging Face hub, fine-tuned to the training classes."""

from .architecture import describe_detr
from .detector import TunedDetr

__all__ = ["TunedDetr", "describe_detr"]
