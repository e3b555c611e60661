"""Where the ROI heads' boxes come from: a class for each case."""

import logging
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_proposal_generator
from detectron2.structures import ImageList, Instances
from detectron2.utils.logger import log_first_n
from torch import Tensor

from ...config import tunes_detector
from ...errors import InputError
from ...structures import Vocabulary
from ...structures.vocabulary import match_names
from ..backbone import FeatureCache
from ..detr import TunedDetr
from ..hub import HubDetector

Input = dict[str, Any]


class BoxSource:
    """A proposal network. Subclasses have none."""

    serves_sgdet = True
    #: Whether pixels are enough for it to find boxes.
    needs_only_pixels = True

    def __init__(self, proposal_generator: Any = None) -> None:
        self.proposal_generator = proposal_generator

    def class_names(self) -> tuple[str, ...]:
        """The names that it labels boxes with, if it has a vocabulary of its own."""
        return ()

    def for_training(
        self, inputs: list[Input], images: ImageList | None, features: dict[str, Tensor], targets: list[Instances]
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Each image's proposals, and the losses."""
        return self.proposal_generator(images, features, targets)

    def for_testing(
        self,
        inputs: list[Input],
        images: ImageList | None,
        features: dict[str, Tensor],
        vocabulary: Vocabulary,
        device: torch.device,
    ) -> list[Instances]:
        return self.proposal_generator(images, features, None)[0]


class PrecomputedBoxes(BoxSource):
    """The "proposals" of each input."""

    needs_only_pixels = False

    def for_training(self, inputs: list[Input], images: Any, features: Any, targets: list[Instances]) -> Any:
        return self.for_testing(inputs, images, features, None, targets[0].gt_boxes.device), {}

    def for_testing(self, inputs: list[Input], images: Any, features: Any, _: Any, device: torch.device) -> Any:
        if not all("proposals" in item for item in inputs):
            raise InputError("this model reads precomputed proposals; with none, it must be given boxes (`--boxes`)")
        return [item["proposals"].to(device) for item in inputs]


class NoBoxes(BoxSource):
    serves_sgdet = needs_only_pixels = False

    def for_testing(self, *_: Any) -> Any:
        raise InputError("this model has no detector, so it must be given boxes (`--boxes FILE`)")


class HubBoxes(BoxSource):
    """A Hugging Face detector's detections, labelled in the model's vocabulary by name."""

    def __init__(self, detector: HubDetector) -> None:
        super().__init__()
        self.detector = detector

    def class_names(self) -> tuple[str, ...]:
        return tuple(self.detector.class_names.values())

    def for_testing(
        self, inputs: list[Input], images: Any, features: Any, vocabulary: Vocabulary, device: torch.device
    ) -> list[Instances]:
        results = []
        for found, names in (self.detector(item["image"], device) for item in inputs):
            found.pred_classes = torch.from_numpy(match_names(names, vocabulary.objects)).to(device)
            found.pred_boxes.clip(found.image_size)
            results.append(found[found.pred_classes >= 0])
            if len(results[-1]) < len(found):
                message = "Detections of classes outside the vocabulary are left out; `set_extra_classes` keeps them"
                log_first_n(logging.WARNING, message, name=__name__)
        return results


class TunedBoxes(BoxSource):
    """The detections of a `TunedDetr`, whose frozen encoder's output goes through the feature cache."""

    def __init__(self, detector: TunedDetr, cache: FeatureCache) -> None:
        super().__init__(detector)
        self._cache = cache

    def for_training(self, inputs: list[Input], images: Any, features: Any, targets: list[Instances]) -> Any:
        detector = self.proposal_generator
        # FREEZE_DETECTOR keeps it out of training mode.
        truths = targets if detector.training else None
        return detector(list(map(self._memory, inputs)), features, images.image_sizes, truths)

    def for_testing(self, inputs: list[Input], images: Any, features: Any, *_: Any) -> list[Instances]:
        return self.proposal_generator(list(map(self._memory, inputs)), features, images.image_sizes)[0]

    @torch.no_grad()
    def _memory(self, item: Input) -> Tensor:
        encoder, image = self.proposal_generator.encoder, [item["image"]]
        # Photographs to predict on would only fill the cache.
        return (self._cache.fetch(encoder, image, encoder) if "instances" in item else encoder(image))["memory"]


def build_box_source(cfg: CfgNode, shapes: dict[str, ShapeSpec], cache: FeatureCache) -> BoxSource:
    name = cfg.MODEL.SCENE_GRAPH.DETECTOR
    if name == "none":
        return NoBoxes()
    if tunes_detector(cfg):
        return TunedBoxes(TunedDetr(cfg, shapes), cache)
    if name != "rcnn":
        threshold = cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST
        return HubBoxes(HubDetector(name, score_threshold=threshold, input_format=cfg.INPUT.FORMAT))
    if not shapes:
        raise InputError("SCENE_GRAPH.DETECTOR 'rcnn' needs a backbone")
    if cfg.MODEL.PROPOSAL_GENERATOR.NAME == "PrecomputedProposals":
        return PrecomputedBoxes()
    if missing := set(cfg.MODEL.RPN.IN_FEATURES) - set(shapes):
        raise InputError(f"RPN.IN_FEATURES names {min(missing)}, but the backbone gives {', '.join(shapes)}")
    return BoxSource(build_proposal_generator(cfg, shapes))
