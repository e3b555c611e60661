"""Checkpoints that survive a crash while saving, run no code when loaded, and carry their vocabulary."""

import pickle
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.utils.file_io import PathManager
from torch import nn

from ..errors import InputError
from ..files import replacing, write_text
from ..structures import Vocabulary
from .configuration import WEIGHTS_FILE

FORMAT_VERSION = 1


class Checkpointer(DetectionCheckpointer):
    """`DetectionCheckpointer` with atomic saves, which records the names behind the model's class indices."""

    def __init__(self, model: nn.Module, save_dir: str = "", *, vocabulary: Vocabulary, **states: Any) -> None:
        super().__init__(model, save_dir, **states)
        self.vocabulary = vocabulary

    def save(self, name: str, **extra: Any) -> None:
        if not (self.save_dir and self.save_to_disk):
            return
        content = {key: source.state_dict() for key, source in self.checkpointables.items()} | extra
        content |= {
            "format_version": FORMAT_VERSION,
            "model": self.model.state_dict(),
            "object_classes": list(self.vocabulary.objects),
            "predicate_classes": list(self.vocabulary.predicates),
        }
        path = Path(self.save_dir, f"{name}.pth")
        self.logger.info(f"Saving checkpoint to {path}")
        with replacing(path) as scratch, scratch.open("wb") as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:
                # PyTorch hides a failed write, such as a full disk, behind an error of its own.
                raise error.__context__ or error from None
        write_text(Path(self.save_dir, "last_checkpoint"), path.name)

    def load_whole(self, path: str) -> None:
        """Load weights to predict with. One that is missing is an error, not a warning and random output."""
        incompatible = self._load_model(self._load_file(_local_path(path)))
        if missing := incompatible.missing_keys:
            raise InputError(
                f"{path} has no fitting weights for {missing[0]} and {len(missing) - 1} more: "
                "it is not a trained model of this config and vocabulary"
            )

    def _load_file(self, filename: str) -> dict[str, Any]:
        # Model-zoo detectors are pickles. Only a training config's MODEL.WEIGHTS can name one.
        return super()._load_file(filename) if filename.endswith(".pkl") else _read(filename)


def last_checkpoint(folder: str) -> str:
    """The file that `--resume` continues from, or "" if there is none."""
    tag = Path(folder, "last_checkpoint")
    return str(tag.with_name(tag.read_text().strip())) if tag.exists() else ""


def refuse_to_overwrite(folder: str, *, resume: bool) -> None:
    if last_checkpoint(folder) and not resume:
        raise InputError(f"{folder} already holds a model. Pass --resume to continue it, or set another OUTPUT_DIR")
    if Path(folder, WEIGHTS_FILE).exists() and not last_checkpoint(folder):
        raise InputError(f"{folder} already holds a model, and no run to resume. Set another OUTPUT_DIR")


def checkpoint_vocabulary(weights: str) -> Vocabulary:
    """The vocabulary stored in a checkpoint; empty for none, or for weights that hold no relation head."""
    if not weights:
        return Vocabulary()
    path = _local_path(weights)
    if not Path(path).is_file():
        raise InputError(f"MODEL.WEIGHTS: {weights} is not a file")
    content = {} if path.endswith(".pkl") else _read(path, device="meta")
    return Vocabulary(tuple(content.get("object_classes", ())), tuple(content.get("predicate_classes", ())))


def _local_path(path: str) -> str:
    return PathManager.get_local_path(path) if "://" in path else path


def _read(path: str, device: str = "cpu") -> dict[str, Any]:
    try:
        content = torch.load(path, map_location=device, weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} is not loaded: it is damaged, or holds more than tensors and plain values") from None
    except (RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError):
        raise InputError(f"{path} is not a checkpoint, or is cut short") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a checkpoint")
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{path} was saved by a newer sgg_d2; upgrade to load it")
    return content if "model" in content else {"model": content}
