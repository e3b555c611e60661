"""Frozen networks' features, kept from one epoch to the next."""

import contextlib
import hashlib
import itertools
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter

import torch
from detectron2.config import CfgNode
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

Features = dict[str, Tensor]
_HALF_MAX = 65000


@dataclass
class CacheUse:
    """What one frozen network has cost so far.

    Attributes:
        computed, seconds: the images that it ran on, and the time that took.
        met: the keys of the kept entries that were asked for.
        bytes: the size of those.
        found: how many of them an earlier run had left.
    """

    computed: int = 0
    seconds: float = 0.0
    met: set[str] = field(default_factory=set)
    bytes: int = 0
    found: int = 0


class FeatureCache:
    """Features by a digest of the backbone's weights and of the augmented pixels, so none is ever stale.

    A full cache takes no more entries. Evicting would be worse: an epoch visits each image once, so
    the least recently used entry is the next one needed.

    Args:
        folder: where entries are kept for later runs; None keeps them in memory.
        settings: whatever else decides the features, such as the backbone's part of the config.
        half: keep entries in fp16. They are rounded as they are made, so a hit and a miss give the same.

    Attributes:
        use: by network.
    """

    def __init__(self, *, max_bytes: int, folder: Path | None = None, settings: str = "", half: bool = False) -> None:
        self.use: dict[nn.Module, CacheUse] = defaultdict(CacheUse)
        self._half = half
        self._folder = folder
        self._settings = settings
        self._memory: dict[str, Features] = {}
        self.max_bytes = max_bytes
        self._used_bytes = sum(file.stat().st_size for file in folder.glob("*.safetensors")) if folder else 0
        self._is_full = not max_bytes
        self._weight_digests: dict[nn.Module, tuple[list[tuple[int, int]], str]] = {}

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "FeatureCache":
        model = cfg.MODEL
        settings = [model.BACKBONE, model.TIMM.NAME, model.TIMM.STAGES, model.TIMM.STRIDE, model.RESNETS, model.FPN]
        return cls(
            max_bytes=int(model.FEATURE_CACHE.GIGABYTES * 1e9),
            folder=Path(model.FEATURE_CACHE.DIR).expanduser() if model.FEATURE_CACHE.DIR else None,
            settings=repr([*settings, model.PIXEL_MEAN, model.PIXEL_STD, cfg.INPUT.FORMAT]),
            half=model.FEATURE_CACHE.HALF,
        )

    @torch.no_grad()
    def fetch(self, backbone: nn.Module, images: list[Tensor], compute: Callable[[list[Tensor]], Features]) -> Features:
        """The batched features of (3, H, W) `images`: kept ones, and for the others those that `compute` returns."""
        if not self.max_bytes:
            return compute(images)
        device = next(backbone.parameters()).device
        precision = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
        model = f"{self._digest_weights(backbone)} {precision} {self._half}"
        keys = [_digest([image], model) for image in images]
        found = {index: kept for index, key in enumerate(keys) if (kept := self._read(key)) is not None}
        use = self.use[backbone]
        use.found += sum(self._note(use, keys[index], kept) for index, kept in found.items())
        # Padding changes an image's features, so those that will be kept share a batch only with their own size.
        is_keeping, batches = not self._is_full, defaultdict(list)
        for index in sorted(set(range(len(images))) - set(found)):
            batches[is_keeping and images[index].shape].append(index)
        for indices in batches.values():
            start = perf_counter()
            features = compute([images[index] for index in indices])
            if self._half:
                features = {name: maps.clamp(-_HALF_MAX, _HALF_MAX).half() for name, maps in features.items()}
            for row, index in enumerate(indices):
                found[index] = {name: maps[row, None] for name, maps in features.items()}
                if is_keeping and self._write(keys[index], found[index]):
                    self._note(use, keys[index], found[index])
            use.computed += len(indices)
            use.seconds += perf_counter() - start
        dtype = torch.float32 if self._half else None
        return {
            name: _padded_batch([found[index][name].to(device, dtype) for index in sorted(found)]) for name in found[0]
        }

    @staticmethod
    def _note(use: CacheUse, key: str, features: Features) -> bool:
        """Whether this run meets the entry for the first time."""
        if is_new := key not in use.met:
            use.met.add(key)
            use.bytes += sum(tensor.nbytes for tensor in features.values())
        return is_new

    def _digest_weights(self, backbone: nn.Module) -> str:
        tensors = list(itertools.chain(backbone.parameters(), backbone.buffers()))
        # Loading or stepping a tensor raises its version, so the weights are hashed again only then.
        versions = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
        if backbone not in self._weight_digests or versions != self._weight_digests[backbone][0]:
            self._weight_digests[backbone] = versions, _digest(tensors, self._settings)
        return self._weight_digests[backbone][1]

    def _read(self, key: str) -> Features | None:
        if self._folder is None:
            return self._memory.get(key)
        try:
            return load_file(self._folder / f"{key}.safetensors")
        except (FileNotFoundError, SafetensorError):
            return None

    def _write(self, key: str, features: Features) -> bool:
        """Whether there was room."""
        size = sum(tensor.nbytes for tensor in features.values())
        if self._used_bytes + size > self.max_bytes:
            self._is_full = True
            return False
        self._used_bytes += size
        features = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in features.items()}
        if self._folder is None:
            self._memory[key] = features
            return True
        scratch = self._folder / f"{uuid.uuid4()}.partial"
        # A full disk costs speed, not the run.
        with contextlib.suppress(OSError, SafetensorError):
            self._folder.mkdir(parents=True, exist_ok=True)
            save_file(features, scratch)
            scratch.replace(self._folder / f"{key}.safetensors")
        scratch.unlink(missing_ok=True)
        return True


def _padded_batch(maps: list[Tensor]) -> Tensor:
    height, width = (max(level.shape[axis] for level in maps) for axis in (2, 3))
    # Repeating the edge is what ROIAlign does at the border of an image that stands alone.
    return torch.cat(
        [F.pad(level, (0, width - level.shape[3], 0, height - level.shape[2]), mode="replicate") for level in maps]
    )


def _digest(tensors: Iterable[Tensor], prefix: str) -> str:
    digest = hashlib.sha256(prefix.encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
