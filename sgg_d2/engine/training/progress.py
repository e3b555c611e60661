"""The feature cache's progress, and a time estimate that allows for it."""

import logging
import math
import statistics
from collections import deque
from datetime import timedelta
from time import perf_counter

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import CommonMetricPrinter, EventStorage, get_event_storage

from ...modeling.backbone import FeatureCache

logger = logging.getLogger(__name__)


class CacheAwarePrinter(CommonMetricPrinter, HookBase):
    """detectron2's printer takes all steps to be like the first, which fill the cache and are several times as long.

    It is both a writer and a hook.

    Args:
        num_images: the training photographs.
    """

    def __init__(self, cfg: CfgNode, cache: FeatureCache, num_images: int) -> None:
        super().__init__(cfg.SOLVER.MAX_ITER)
        self._cache = cache
        self._views = num_images * _views_of_an_image(cfg)
        self._batch = cfg.SOLVER.IMS_PER_BATCH / comm.get_world_size()
        self._bare_steps: deque[float] = deque(maxlen=100)
        self._started = 0.0
        self._reported = 0

    def before_step(self) -> None:
        self._started = self._clock()

    def after_step(self) -> None:
        self._bare_steps.append(self._clock() - self._started)

    def write(self) -> None:
        kept, room = self._filling()
        if self._reported < min(kept, room) and get_event_storage().iter < self._max_iter:
            self._reported = kept
            rest = "" if room == self._views else "; the rest won't fit in MODEL.FEATURE_CACHE.GIGABYTES"
            logger.info(f"Feature cache: {min(kept, room)} of at most {room} images, mirrored copies included{rest}")
        super().write()

    def _get_eta(self, storage: EventStorage) -> str | None:
        kept, room = self._filling()
        if not (kept and self._bare_steps):
            return super()._get_eta(storage)
        steps = self._max_iter - storage.iter - 1
        draws = steps * self._batch
        to_fill = min(max(room - kept, 0), draws)
        never_kept = (draws - to_fill) * (1 - room / self._views)
        seconds = steps * statistics.median(self._bare_steps)
        for use in self._cache.use.values():
            # An earlier run may have left a share of the entries.
            misses = to_fill * (1 - use.found / max(len(use.met), 1)) + never_kept
            seconds += misses * use.seconds / max(use.computed, 1)
        storage.put_scalar("eta_seconds", seconds, smoothing_hint=False)
        return str(timedelta(seconds=int(seconds)))

    def _clock(self) -> float:
        """Seconds, less those spent on cache misses."""
        return perf_counter() - sum(use.seconds for use in self._cache.use.values())

    def _filling(self) -> tuple[int, int]:
        """The views that are kept, and how many will be in the end."""
        uses = [use for use in self._cache.use.values() if use.met]
        if not uses or not 0 < self._views < math.inf:
            return 0, 0
        size = sum(use.bytes / len(use.met) for use in uses)
        return max(len(use.met) for use in uses), int(min(self._views, self._cache.max_bytes / size))


def _views_of_an_image(cfg: CfgNode) -> float:
    sizes = len(set(cfg.INPUT.MIN_SIZE_TRAIN))
    if cfg.INPUT.CROP.ENABLED or (sizes > 1 and cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range"):
        return math.inf
    return sizes * (1 if cfg.INPUT.RANDOM_FLIP == "none" else 2)
