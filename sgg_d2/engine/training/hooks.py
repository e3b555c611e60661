"""Saving checkpoints and the config as a run goes."""

import shutil
from pathlib import Path
from time import monotonic
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import hooks

from ..checkpoint import Checkpointer, read_checkpoint
from ..configuration.stored import CONFIG_FILE, WEIGHTS_FILE, dump_config
from ..output_folder import OutputFolder

#: The one checkpoint that the clock and interruptions keep up to date.
RECENT = "model_recent"


class RunCheckpointer(hooks.PeriodicCheckpointer):
    """detectron2's hook, which also saves by the clock, and keeps config.yaml true to the folder's weights."""

    def __init__(self, checkpointer: Checkpointer, cfg: CfgNode) -> None:
        super().__init__(checkpointer, cfg.SOLVER.CHECKPOINT_PERIOD)
        self._cfg = cfg
        self._folder = OutputFolder(cfg.OUTPUT_DIR)
        self._seconds = 60 * cfg.SOLVER.CHECKPOINT_MINUTES or float("inf")

    def before_train(self) -> None:
        super().before_train()
        self._saved_at = monotonic()
        self._write_config()

    def step(self, iteration: int, **extra: Any) -> None:
        is_last = iteration + 1 >= self.max_iter
        if is_last:
            self._keep_earlier_final()
        super().step(iteration, **extra)
        if is_last:
            self._write_config()
            with self._folder:
                self._folder.remove(f"{RECENT}.pth")
        elif (iteration + 1) % self.period:
            if monotonic() - self._saved_at < self._seconds:
                return
            self.checkpointer.save(RECENT, iteration=iteration, **extra)
        self._saved_at = monotonic()

    def _write_config(self) -> None:
        with self._folder:
            finished = (self._folder.path / WEIGHTS_FILE).exists()
            self._folder.write_text(CONFIG_FILE, dump_config(self._cfg, finished=finished))

    def _keep_earlier_final(self) -> None:
        """A finished run that was extended keeps the model that it first finished with."""
        if (final := Path(self._folder.path, WEIGHTS_FILE)).exists():
            name = f"model_{read_checkpoint(final, mapped=True).get('iteration', 0):07d}.pth"
            if not final.with_name(name).exists():
                with self._folder, self._folder.writing(name) as scratch:
                    shutil.copyfile(final, scratch)
