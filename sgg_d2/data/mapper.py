"""From a data set record to a model's input."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetMapper, MetadataCatalog, detection_utils
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances
from detectron2.utils.logger import log_first_n

from ..config import get_vocabulary, reads_pixels, require_chosen_sizes
from ..errors import InputError
from ..structures import Relations, SceneGraph, Vocabulary
from .dataset import GraphDataset
from .folds import Folds
from .images import read_reduced_image, size_disagreement
from .inverses import Inverses
from .mirror import Mirror
from .records import Record, RecordReader


class SceneGraphMapper(DatasetMapper):
    """A `DatasetMapper` whose "instances" also have `gt_relations`, and are kept at test time too.

    A flip among `augmentations` swaps the left and right classes. It is undone for a graph with a class that has
    a side and no partner.

    Args:
        vocabulary: the model's. Records of `datasets` are renumbered to it by name.
        datasets: where the records come from, by name or loaded. They tell which classes have a side, and supply
            the relations that `register_coco_instances` drops.
        image_format: "RGB" or "BGR"; None maps the graph alone and reads no image.
        side_words, aliases, inverse_weight: as the keys INPUT.SIDE_WORDS, ALIASES and INVERSE_WEIGHT.
        photographs: the file names that are cut into folds; by default, all in `datasets`.
        keep_bytes: memory for keeping images decoded and resized, if the first augmentation resizes to one size.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        augmentations: list[T.Augmentation | T.Transform],
        image_format: str | None,
        vocabulary: Vocabulary,
        datasets: Sequence[str | GraphDataset] = (),
        side_words: Sequence[Sequence[str]] = (("left", "right"),),
        aliases: Sequence[Sequence[str]] = (),
        inverse_weight: float = 0.0,
        photographs: Sequence[str] = (),
        keep_bytes: int = 0,
        **kwargs: Any,
    ) -> None:
        if image_format not in ("RGB", "BGR", None):
            raise InputError(f"INPUT.FORMAT must be RGB or BGR, not {image_format!r}")
        super().__init__(is_train, augmentations=augmentations, image_format=image_format, **kwargs)
        vocabulary = Vocabulary(tuple(vocabulary.objects), tuple(vocabulary.predicates))
        self._read = RecordReader(
            [datasets] if isinstance(datasets, str) else datasets, vocabulary, aliases, is_train=is_train
        )
        self._mirror = Mirror.of(vocabulary, side_words, self._read.graphs if is_train and vocabulary else ())
        self._inverse_weight = inverse_weight
        self._inverses = Inverses.of(
            self._read.graphs if is_train and inverse_weight else (), len(vocabulary.predicates)
        )
        if found := self._inverses.describe(vocabulary.predicates):
            log_first_n(logging.INFO, f"Predicates in reverse: {', '.join(found)}", name=__name__, key="message")
        self._folds = Folds(photographs or [graph.file_name for graph in self._read.graphs])
        self._read.graphs = []
        self._kept: dict[tuple[str, bool], tuple[np.ndarray, T.Transform, tuple[int, int]]] = {}
        self._spare_bytes = keep_bytes

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        require_chosen_sizes(cfg)
        if cfg.INPUT.RANDOM_FLIP not in ("horizontal", "none"):
            raise InputError("INPUT.RANDOM_FLIP must be 'horizontal' or 'none': upside down, 'on' is false")
        for name in cfg.DATASETS.TRAIN if cfg.MODEL.KEYPOINT_ON else ():
            if not MetadataCatalog.get(name).get("keypoint_names"):
                raise InputError(
                    f'MODEL.KEYPOINT_ON needs names for the keypoints of {name}: "keypoint_names" in its metadata, '
                    'or "keypoints" in its categories'
                )
        # Workers decode while the model runs, and each would keep a copy of its own.
        keeps = is_train and not cfg.DATALOADER.NUM_WORKERS
        return super().from_config(cfg, is_train) | {
            "image_format": cfg.INPUT.FORMAT if reads_pixels(cfg, is_train=is_train) else None,
            "vocabulary": get_vocabulary(cfg),
            "datasets": cfg.DATASETS.TRAIN if is_train else cfg.DATASETS.TEST,
            "side_words": cfg.INPUT.SIDE_WORDS,
            "aliases": cfg.MODEL.SCENE_GRAPH.ALIASES,
            "inverse_weight": cfg.MODEL.SCENE_GRAPH.INVERSE_WEIGHT,
            "keep_bytes": int(min(cfg.MODEL.FEATURE_CACHE.GIGABYTES, 1.0) * 1e9) * keeps,
        }

    def __call__(self, record: Record) -> dict[str, Any]:
        """The record's own keys, with "image" as a (3, H, W) tensor and "instances" in its pixels."""
        item = {key: value for key, value in record.items() if key not in ("annotations", "relations")}
        source, annotations = self._read(record)
        pixels, transforms = self._augment(item) if self.image_format else self._flip_blank(item, source)
        size, graph = pixels.image.shape[:2], source
        if any(isinstance(transform, T.VFlipTransform) for transform in transforms.transforms):
            raise InputError("a vertical flip can't be among the augmentations: upside down, 'on' is false")
        if sum(isinstance(transform, T.HFlipTransform) for transform in transforms.transforms) % 2:
            if (mirrored := self._mirror(source)) is None:
                pixels.transform(flip_back := T.HFlipTransform(size[1]))
                transforms += flip_back
            graph = mirrored or source
        if self.image_format:
            item["image"] = to_tensor(pixels.image)
        if pixels.sem_seg is not None:
            item["sem_seg"] = torch.as_tensor(pixels.sem_seg.astype("long"))
        if self.proposal_topk is not None and self.image_format:
            detection_utils.transform_proposals(item, size, transforms, proposal_topk=self.proposal_topk)

        instances = Instances(
            size,
            gt_boxes=Boxes(torch.from_numpy(transforms.apply_box(graph.boxes))),
            gt_classes=torch.tensor(graph.classes),
            gt_relations=self._relations(graph, source),
        )
        item["instances"] = self._targets(instances, annotations, transforms, item) if self.is_train else instances
        return item

    def _relations(self, graph: SceneGraph, source: SceneGraph) -> Relations:
        relations = Relations(len(graph.boxes), torch.tensor(graph.pairs), torch.tensor(graph.predicates))
        if not self.is_train:
            return relations
        pairs, predicates = map(torch.tensor, self._inverses.implied(graph))
        return Relations(
            len(graph.boxes),
            torch.cat([relations.pairs, pairs]),
            torch.cat([relations.predicates, predicates]),
            torch.cat([relations.scores, torch.full((len(pairs),), self._inverse_weight)]),
            source=replace(source, extras=None, object_extras=None),
            fold=self._folds(source.file_name),
        )

    def _targets(self, instances: Instances, annotations: list[Record], transforms: Any, item: Record) -> Instances:
        """What training can use of `instances`, with their masks and keypoints."""
        single = [not annotation.get("iscrowd") for annotation in annotations]
        if not all(single):
            instances = instances[torch.tensor(single)]
            annotations = [annotation for annotation in annotations if not annotation.get("iscrowd")]
        instances.gt_boxes.clip(instances.image_size)
        keys = ["segmentation"] * self.use_instance_mask + ["keypoints"] * self.use_keypoint
        if keys and annotations and self.image_format:
            if lacking := [key for key in keys if not all(key in annotation for annotation in annotations)]:
                raise InputError(
                    f'{item["file_name"]} has an object with no "{lacking[0]}", which the config trains on'
                )
            shapes = [
                detection_utils.transform_instance_annotations(
                    copy.deepcopy({key: annotation[key] for key in ("bbox", "bbox_mode", "category_id", *keys)}),
                    transforms,
                    instances.image_size,
                    keypoint_hflip_indices=self.keypoint_hflip_indices,
                )
                for annotation in annotations
            ]
            stock = detection_utils.annotations_to_instances(shapes, instances.image_size, self.instance_mask_format)
            instances.get_fields().update(stock.get_fields() | instances.get_fields())
            if self.recompute_boxes:
                instances.gt_boxes = instances.gt_masks.get_bounding_boxes()
        keep = instances.gt_boxes.nonempty(1e-5)
        if instances.has("gt_masks"):
            keep &= instances.gt_masks.nonempty()
        return instances if keep.all() else instances[keep]

    def _augment(self, item: Record) -> tuple[T.AugInput, T.TransformList]:
        steps, key = self.augmentations.augs, (item["file_name"], item.get("ignore_exif", False))
        resize = steps[0] if steps and isinstance(steps[0], T.ResizeShortestEdge) else None
        # Only what has nothing random in it can be kept.
        num_fixed = int(resize is not None and len(set(resize.short_edge_length)) == 1)
        if (loaded := self._kept.get(key)) is None:
            image, (width, height) = read_reduced_image(
                key[0], max(resize.short_edge_length) if resize else 0, ignore_exif=key[1]
            )
            is_reduced = image.shape[:2] != (height, width)
            first = T.ResizeTransform(height, width, *image.shape[:2]) if is_reduced else T.NoOpTransform()
            # Colour augmentations expect the model's order of channels.
            pixels = T.AugInput(np.ascontiguousarray(image[:, :, ::-1]) if self.image_format == "BGR" else image)
            fixed = T.TransformList([first]) + T.AugmentationList(steps[:num_fixed])(pixels)
            loaded = (pixels.image, fixed, (width, height))
            if num_fixed and pixels.image.nbytes <= self._spare_bytes:
                self._kept[key] = loaded
                self._spare_bytes -= pixels.image.nbytes
        image, fixed, size = loaded
        if item.get("width") and (item["width"], item["height"]) != size:
            raise size_disagreement(key[0], (item["width"], item["height"]), size)
        item["width"], item["height"] = size
        # A copy, since some augmentations work in place.
        pixels = T.AugInput(image.copy())
        if self.is_train and "sem_seg_file_name" in item:
            labels = detection_utils.read_image(item.pop("sem_seg_file_name"), "L").squeeze(2)
            pixels.sem_seg = fixed.apply_segmentation(labels)
        return pixels, fixed + T.AugmentationList(steps[num_fixed:])(pixels)

    def _flip_blank(self, item: Record, graph: SceneGraph) -> tuple[T.AugInput, T.TransformList]:
        """An image that takes no memory, and the only augmentations that matter to a graph without one."""
        if not item.get("width"):
            item["width"], item["height"] = np.ceil(graph.boxes[:, 2:].max(axis=0, initial=1)).astype(int).tolist()
        blank = T.AugInput(np.broadcast_to(np.uint8(0), (item["height"], item["width"], 3)))
        flips = [step for step in self.augmentations.augs if isinstance(step, T.RandomFlip)]
        return blank, T.AugmentationList(flips)(blank)


def to_tensor(pixels: np.ndarray, image_format: str | None = None) -> torch.Tensor:
    """(H, W, 3) pixels as a (3, H, W) tensor. With an `image_format` of "BGR", the channels are reversed."""
    channels = pixels.transpose(2, 0, 1)
    return torch.from_numpy((channels[::-1] if image_format == "BGR" else channels).copy())
