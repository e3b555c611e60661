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
        #: For a source that labels its boxes: the (C,) class to report each class as, or -1 to leave it out.
        self.renaming: Tensor | None = None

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

    def _renamed(self, found: Instances) -> Instances:
        if self.renaming is None:
            return found
        found.pred_classes = self.renaming.to(found.pred_classes.device)[found.pred_classes]
        return found[found.pred_classes >= 0]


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
        return list(map(self._renamed, results))


class TunedBoxes(BoxSource):
    """The detections of a `TunedDetr`, whose frozen encoder's output goes through the feature cache."""

    def __init__(self, detector: TunedDetr, cache: FeatureCache) -> None:
        super().__init__(detector)
        self._cache = cache

    def for_training(self, inputs: list[Input], images: Any, features: Any, targets: list[Instances]) -> Any:
        detector = self.proposal_generator
        # FREEZE_DETECTOR keeps it out of training mode.
        truths = targets if detector.training else None
        return detector(*self._frozen_outputs(inputs), features, images.image_sizes, truths)

    def for_testing(self, inputs: list[Input], images: Any, features: Any, *_: Any) -> list[Instances]:
        found = self.proposal_generator(*self._frozen_outputs(inputs), features, images.image_sizes)[0]
        return list(map(self._renamed, found))

    @torch.no_grad()
    def _frozen_outputs(self, inputs: list[Input]) -> tuple[list[Tensor], list[Tensor]]:
        detector, memories, known = self.proposal_generator, [], []

        def detect(batch: list[Tensor]) -> dict[str, Tensor]:
            return {"found": detector.known_detections(torch.stack(batch))[None, None]}

        for item in inputs:
            # Photographs to predict on would only fill the cache.
            fetch = self._cache.fetch if "instances" in item else lambda _, batch, compute: compute(batch)
            memories.append(fetch(detector.encoder, [item["image"]], detector.encoder)["memory"])
            if detector.known is not None:
                known.append(fetch(detector.known, [memories[-1][0]], detect)["found"][0, 0])
        return memories, known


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
