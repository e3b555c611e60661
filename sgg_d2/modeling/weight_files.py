"""Safetensors files that hold one part of a model, as the starter model's do."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..errors import InputError


def read_part(path: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors and its metadata. "sgg_d2://" stands for the package."""
    try:
        with safe_open(path.replace("sgg_d2://", f"{Path(__file__).parents[1]}/"), "pt") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            return tensors, file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} can't be read as a safetensors file: {error}") from None
