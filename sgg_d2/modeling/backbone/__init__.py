"""timm's backbones, and the cache of any frozen backbone's features."""

from .feature_cache import FeatureCache
from .timm import TimmBackbone, create_timm_model

__all__ = ["FeatureCache", "TimmBackbone", "create_timm_model"]
