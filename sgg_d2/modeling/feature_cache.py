"""A frozen backbone's features, kept from one epoch to the next."""

import contextlib
import hashlib
import itertools
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

Features = dict[str, Tensor]


class FeatureCache:
    """Features by a digest of the backbone's weights and of the augmented pixels, so none is ever stale.

    A full cache takes no more entries. Evicting would be worse: an epoch visits each image once, so
    the least recently used entry is the next one needed.

    Args:
        folder: where entries are kept for later runs; None keeps them in memory.
        settings: whatever else decides the features, such as the backbone's part of the config.
    """

    def __init__(self, *, max_bytes: int, folder: Path | None, settings: str) -> None:
        self._folder = folder
        self._settings = settings
        self._memory: dict[str, Features] = {}
        self._max_bytes = max_bytes
        self._used_bytes = sum(file.stat().st_size for file in folder.glob("*.safetensors")) if folder else 0
        self._weight_versions: list[tuple[int, int]] | None = None
        self._weight_digest = ""

    def fetch(self, backbone: nn.Module, images: list[Tensor], compute: Callable[[Tensor], Features]) -> list[Features]:
        """The features of each image: kept ones if there are any, or else those that `compute` returns."""
        device_type = next(backbone.parameters()).device.type
        precision = torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type)
        model, found = f"{self._digest_weights(backbone)} {precision}", []
        for image in images:
            key = _digest([image], model)
            if (features := self._read(key)) is None:
                features = compute(image)
                self._write(key, features)
            found.append(features)
        return found

    def _digest_weights(self, backbone: nn.Module) -> str:
        tensors = list(itertools.chain(backbone.parameters(), backbone.buffers()))
        # Loading or stepping a tensor raises its version, so the weights are hashed again only then.
        versions = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
        if versions != self._weight_versions:
            self._weight_versions, self._weight_digest = versions, _digest(tensors, self._settings)
        return self._weight_digest

    def _read(self, key: str) -> Features | None:
        if self._folder is None:
            return self._memory.get(key)
        try:
            return load_file(self._folder / f"{key}.safetensors")
        except (FileNotFoundError, SafetensorError):
            return None

    def _write(self, key: str, features: Features) -> None:
        size = sum(tensor.nbytes for tensor in features.values())
        if self._used_bytes + size > self._max_bytes:
            return
        self._used_bytes += size
        features = {name: tensor.cpu().contiguous() for name, tensor in features.items()}
        if self._folder is None:
            self._memory[key] = features
            return
        scratch = self._folder / f"{uuid.uuid4()}.partial"
        # A full disk costs speed, not the run.
        with contextlib.suppress(OSError, SafetensorError):
            self._folder.mkdir(parents=True, exist_ok=True)
            save_file(features, scratch)
            scratch.replace(self._folder / f"{key}.safetensors")
        scratch.unlink(missing_ok=True)


def _digest(tensors: Iterable[Tensor], prefix: str) -> str:
    digest = hashlib.sha256(prefix.encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
