"""Reading, checking and storing configs."""

from .checks import check_config
from .loading import STARTER_CONFIG, load_config, load_model_config
from .user_modules import import_head_module

__all__ = ["STARTER_CONFIG", "check_config", "import_head_module", "load_config", "load_model_config"]
