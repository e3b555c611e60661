"""Checkpoints that survive a crash while saving, run no code when loaded, and say what they were trained on."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.utils.file_io import PathManager
from torch import Tensor, nn

from ..errors import InputError
from ..structures import Vocabulary
from .output_folder import OutputFolder

FORMAT_VERSION = 2
LAST_CHECKPOINT = "last_checkpoint"


class Checkpointer(DetectionCheckpointer):
    """`DetectionCheckpointer` that saves through the `OutputFolder`.

    Args:
        facts: plain values that every checkpoint carries, such as the vocabulary.
    """

    def __init__(
        self, model: nn.Module, save_dir: str = "", *, facts: dict[str, Any] | None = None, **states: Any
    ) -> None:
        super().__init__(model, save_dir, **states)
        self.facts = facts or {}

    def save(self, name: str, **extra: Any) -> None:
        if not (self.save_dir and self.save_to_disk):
            return
        states = {key: source.state_dict() for key, source in self.checkpointables.items()}
        content = _without_numpy(states | extra) | self.facts
        content |= {"format_version": FORMAT_VERSION, "model": self.model.state_dict()}
        self.logger.info(f"Saving checkpoint to {Path(self.save_dir, name)}.pth")
        with OutputFolder(self.save_dir) as folder:
            with folder.writing(f"{name}.pth") as scratch, scratch.open("wb") as file:
                try:
                    torch.save(content, file)
                except RuntimeError as error:
                    # PyTorch hides a failed write, such as a full disk, behind an error of its own.
                    raise error.__context__ or error from None
            folder.adopt([LAST_CHECKPOINT])
            folder.write_text(LAST_CHECKPOINT, f"{name}.pth")

    def load_whole(self, path: str) -> None:
        """Load weights to predict with. One that is missing is an error, not a warning and random output."""
        self.require_fit(self._load_file(local_path(path)), path)

    def read_weights(self, path: str) -> dict[str, Any]:
        """A file's state dict. The model zoo's hold arrays, which become tensors."""
        weights = self._load_file(local_path(path))["model"]
        return {key: torch.tensor(value) if isinstance(value, np.ndarray) else value for key, value in weights.items()}

    def load_weights(self, weights: dict[str, Any]) -> None:
        """Load what fits of a state dict, as `load` does of a file."""
        self._log_incompatible_keys(self._load_model({"model": weights}))

    def require_fit(self, checkpoint: dict[str, Any], path: str) -> None:
        """Load the weights of `checkpoint`, which must be this very model's."""
        incompatible = self._load_model(checkpoint)
        if missing := incompatible.missing_keys:
            raise InputError(
                f"{path} has no fitting weights for {missing[0]} and {len(missing) - 1} more: "
                "it is not a trained model of this config and vocabulary"
            )
        # The rescorer goes with the detector, which a config may leave out or replace. So it may the pair proposer.
        branch_keys = (key for key in incompatible.unexpected_keys if ".relation_branch." in key)
        if unused := [key for key in branch_keys if ".rescorer." not in key and ".proposer." not in key]:
            raise InputError(
                f"{path} has weights that this config would leave out, such as {unused[0]}; use its own config.yaml"
            )

    def _load_file(self, filename: str) -> dict[str, Any]:
        # Model-zoo detectors are pickles. Only a user's own MODEL.WEIGHTS can name one.
        if not filename.endswith(".pkl"):
            return read_checkpoint(filename)
        try:
            return super()._load_file(filename)
        except (pickle.UnpicklingError, EOFError, AttributeError, TypeError, ValueError):
            raise InputError(f"{filename} is not a model-zoo checkpoint, or is cut short") from None

    def _load_model(self, checkpoint: dict[str, Any]) -> Any:
        if others := [key for key, value in checkpoint["model"].items() if not isinstance(value, Tensor | np.ndarray)]:
            raise InputError(f'MODEL.WEIGHTS must hold tensors by name, alone or under "model", but has "{others[0]}"')
        incompatible = super()._load_model(checkpoint)
        # The pair proposer is never missing: it does without weights.
        needed = {name for name, _ in self.model.named_parameters() if ".proposer." not in name}
        if needed <= set(incompatible.missing_keys):
            raise InputError("MODEL.WEIGHTS has no weights that fit this config, so it is not a trained model of it")
        return incompatible


def _without_numpy(value: Any) -> Any:
    """NumPy's values, which hooks often keep, can't be loaded without running code."""
    if type(value) is dict:
        return {key: _without_numpy(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def last_checkpoint(folder: str | Path) -> Path | None:
    """The file that `--resume` continues from, if there is one."""
    if not (tag := Path(folder, LAST_CHECKPOINT)).is_file():
        return None
    name = Path(tag.read_text(errors="replace").strip()).name
    if not (name.endswith(".pth") and name.isprintable() and tag.with_name(name).is_file()):
        raise InputError(f"{tag} names no checkpoint in its folder; write the name of a .pth file in it, or delete it")
    return tag.with_name(name)


def checkpoint_vocabulary(weights: str) -> Vocabulary:
    """The vocabulary stored in a checkpoint; empty for none, or for weights that hold no relation head."""
    if not weights:
        return Vocabulary()
    path = local_path(weights)
    if not Path(path).is_file():
        raise InputError(f"MODEL.WEIGHTS: {weights} is not a file")
    content = {} if path.endswith(".pkl") else read_checkpoint(path, mapped=True)
    return Vocabulary(tuple(content.get("object_classes", ())), tuple(content.get("predicate_classes", ())))


def local_path(path: str) -> str:
    if "://" not in path:
        return path
    try:
        return PathManager.get_local_path(path)
    except (OSError, AssertionError, ValueError) as error:
        raise InputError(f"MODEL.WEIGHTS: {path} can't be downloaded ({error}); name a local file") from None


def read_checkpoint(path: str | Path, *, mapped: bool = False) -> dict[str, Any]:
    """Tensors and plain values only. `mapped` leaves the tensors on the disk until they are used."""
    try:
        with torch.sparse.check_sparse_tensor_invariants():
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped and zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError(f"{path} is not loaded: it is damaged, or holds more than tensors and plain values") from None
    except (RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError):
        raise InputError(f"{path} is not a checkpoint, or is cut short") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a checkpoint")
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{path} was saved by a newer sgg_d2; upgrade to load it")
    return content if "model" in content else {"model": content}
