"""Pretrained models from the Hugging Face hub or a folder: an object detector and a text encoder."""

import logging
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn import functional as F

from ..errors import InputError

logger = logging.getLogger(__name__)

#: Before a model's name, it forbids a download.
CACHED_ONLY = "cached:"


def quiet_transformers() -> Any:
    import transformers  # Seconds that commands with no hub model need not pay.

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def load_from_hub(auto_class: str, name: str, **options: Any) -> Any:
    """`from_pretrained`, asking the network only for what is not cached, and running no code from the model."""
    transformers = quiet_transformers()
    may_download, name = not name.startswith(CACHED_ONLY), _plain(name)

    def load(**where: bool) -> Any:
        loaded = getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=False, **options, **where)
        # With its config and no vocabulary file, the library makes a tokenizer to which every word is unknown.
        if auto_class == "AutoTokenizer" and len(loaded) <= len(loaded.all_special_tokens):
            raise OSError("its tokenizer's vocabulary is missing")
        return loaded

    try:
        return load(local_files_only=True)
    except (OSError, ValueError) as error:
        problem = error
    if not Path(name).is_dir():
        if not may_download:
            raise InputError(
                f"the model needs {name} from the Hugging Face hub, and a stored config downloads nothing: run "
                f"`hf download {name}`, or name it in the setting that holds it (DETECTOR or TEXT_ENCODER)"
            )
        require_download(name)
        announce_download(name)
        try:
            return load()
        except (OSError, ValueError) as error:
            problem = error
    raise InputError(f"{name} can't be loaded: {' '.join(str(problem).split())}")


def _plain(name: str) -> str:
    while name.startswith(CACHED_ONLY):
        name = name.removeprefix(CACHED_ONLY)
    return name


@cache
def announce_download(name: str) -> None:
    logger.warning(f"Downloading {name} from the Hugging Face hub")


def announce_if_not_cached(name: str, *, may_download: bool) -> None:
    """For models that timm fetches by itself."""
    from huggingface_hub import try_to_load_from_cache

    if not any(
        isinstance(try_to_load_from_cache(name, file), str) for file in ("model.safetensors", "pytorch_model.bin")
    ):
        if not may_download:
            raise InputError(
                f"{name} is not cached, and a stored config downloads nothing: set MODEL.TIMM.DOWNLOAD True"
            )
        require_download(name)
        announce_download(name)


def require_download(name: str) -> None:
    """Ask the hub once. With no network, a download would retry for half a minute before it failed."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"))
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between versions.
        raise InputError(
            f"{name} is not cached and can't be downloaded ({type(error).__name__}). On a machine with a network, "
            f"run `hf download {name} --local-dir DIR`; then name DIR in its place in the config"
        ) from None


def embed_names(encoder: str, names: Sequence[str]) -> Tensor:
    """(len(names), D) unit vectors: the mean of each name's tokens, as sentence-transformers pools them."""
    return _embedded(encoder, tuple(names))


@lru_cache(maxsize=64)
def _embedded(encoder: str, names: tuple[str, ...]) -> Tensor:
    tokenizer, model = _text_model(encoder)
    tokens = tokenizer(list(names), padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        states = model(**tokens).last_hidden_state
    return F.normalize((states * tokens["attention_mask"][..., None]).sum(dim=1), dim=1)


@cache
def _text_model(name: str) -> tuple[Any, Any]:
    return load_from_hub("AutoTokenizer", name), load_from_hub("AutoModel", name, use_safetensors=True)


class HubDetector:
    """A `transformers` object detector, loaded at its first use. It is no part of a checkpoint."""

    def __init__(self, name: str, *, score_threshold: float, input_format: str) -> None:
        self.name = name
        self.score_threshold = score_threshold
        self._channel_order = [2, 1, 0] if input_format == "BGR" else [0, 1, 2]

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        model = load_from_hub("AutoModelForObjectDetection", self.name, use_safetensors=True)
        return load_from_hub("AutoImageProcessor", self.name), model.to(memory_format=torch.channels_last)

    @property
    def class_names(self) -> dict[int, str]:
        """By the detector's own label numbers, without the ones that it leaves unused."""
        return {number: name for number, name in self._parts[1].config.id2label.items() if name != "N/A"}

    def __call__(self, image: Tensor, device: torch.device) -> tuple[Instances, list[str]]:
        """`pred_boxes` and `scores` for a (3, H, W) model input, with each box's class name."""
        processor, model = self._parts
        size = tuple(image.shape[1:])
        inputs = processor(
            images=image[self._channel_order].byte(),
            return_tensors="pt",
            input_data_format="channels_first",
            **self._resizing(processor),
        )
        # A detector's boxes are fractions of the image, for which half precision is too coarse.
        with torch.autocast(device.type, enabled=False):
            outputs = model.to(device)(**inputs.to(device))
        found = processor.post_process_object_detection(outputs, self.score_threshold, [size])[0]
        names = [self.class_names.get(number) for number in found["labels"].tolist()]
        detections = Instances(size, pred_boxes=Boxes(found["boxes"].float()), scores=found["scores"].float())
        named = torch.tensor([name is not None for name in names], dtype=torch.bool, device=device)
        return detections[named], list(filter(None, names))

    @staticmethod
    def _resizing(processor: Any) -> dict[str, bool]:
        # INPUT.MIN_SIZE_TEST has set the size already, unless the detector works at one size only.
        return {"do_resize": False} if processor.size.get("shortest_edge") else {}
