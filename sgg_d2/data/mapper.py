"""From a data set record to a model's input."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from detectron2.structures import Boxes, BoxMode, Instances

from ..config import get_vocabulary, reads_pixels
from ..errors import InputError
from ..structures import Relations, Vocabulary
from .images import read_image, size_disagreement
from .mirror import mirrored_classes

# The augmented image, the transform that made it, and the original width and height.
_Loaded = tuple[torch.Tensor, T.Transform, tuple[int, int]]


class SceneGraphMapper:
    """Reads and augments an image with its graph. Unlike `DatasetMapper`, it keeps the truth at test time.

    Args:
        augmentations: any but flips, which change labels and so are made here.
        flip: mirror half of the images, and swap their left and right classes.
        image_format: "RGB" or "BGR"; None maps the graph alone and reads no image.
        keep_bytes: memory for keeping images decoded. Only for `augmentations` with nothing random in them.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        augmentations: list[T.Augmentation],
        image_format: str | None,
        vocabulary: Vocabulary,
        flip: bool = False,
        side_words: tuple[tuple[str, str], ...] = (("left", "right"),),
        keep_bytes: int = 0,
    ) -> None:
        self.is_train = is_train
        self.augmentations = T.AugmentationList(augmentations)
        self.image_format = image_format
        self.flip = flip
        self._kept: dict[tuple[str, bool], _Loaded] = {}
        self._spare_bytes = keep_bytes
        self._mirrored_objects = torch.from_numpy(mirrored_classes(vocabulary.objects, side_words))
        self._mirrored_predicates = torch.from_numpy(mirrored_classes(vocabulary.predicates, side_words))

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        if cfg.INPUT.RANDOM_FLIP not in ("horizontal", "none"):
            raise InputError("INPUT.RANDOM_FLIP must be 'horizontal' or 'none': upside down, 'on' is false")
        augmentations = detection_utils.build_augmentation(cfg, is_train)[:1]
        if is_train and cfg.INPUT.CROP.ENABLED:
            augmentations.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
        # Workers decode while the model runs, and each would keep a copy of its own.
        repeats = is_train and len(augmentations) == len(set(cfg.INPUT.MIN_SIZE_TRAIN)) == 1
        keep = repeats and not cfg.DATALOADER.NUM_WORKERS
        return {
            "keep_bytes": int(min(cfg.MODEL.FEATURE_CACHE.GIGABYTES, 1.0) * 1e9) * keep,
            "is_train": is_train,
            "augmentations": augmentations,
            "image_format": cfg.INPUT.FORMAT if reads_pixels(cfg, is_train=is_train) else None,
            "vocabulary": get_vocabulary(cfg),
            "flip": is_train and cfg.INPUT.RANDOM_FLIP == "horizontal",
            "side_words": cfg.INPUT.SIDE_WORDS,
        }

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        item = {key: value for key, value in record.items() if key not in ("annotations", "relations")}
        annotations = record.get("annotations", [])
        boxes = np.array([_corners(annotation) for annotation in annotations], dtype=np.float64).reshape(-1, 4)
        if self.image_format is None:
            if not item.get("width"):
                item["width"], item["height"] = np.ceil(boxes[:, 2:].max(axis=0, initial=1)).astype(int).tolist()
            size = (item["height"], item["width"])
        else:
            item["image"], transform, (item["width"], item["height"]) = self._load(item)
            boxes = transform.apply_box(boxes)
            size = tuple(item["image"].shape[1:])

        rows = torch.tensor(record.get("relations", []), dtype=torch.int64).view(-1, 3)
        instances = Instances(
            size,
            gt_boxes=Boxes(torch.from_numpy(boxes)),
            gt_classes=torch.tensor([annotation["category_id"] for annotation in annotations], dtype=torch.int64),
            gt_relations=Relations(len(boxes), rows[:, ::2], rows[:, 1]),
        )
        if self.is_train:
            instances.gt_boxes.clip(size)
            crowd = torch.tensor([bool(annotation.get("iscrowd")) for annotation in annotations], dtype=torch.bool)
            keep = instances.gt_boxes.nonempty(1e-5) & ~crowd
            instances = instances if keep.all() else instances[keep]
        item["instances"] = instances
        return self.mirror(item) if self.flip and np.random.rand() < 0.5 else item

    def mirror(self, item: dict[str, Any]) -> dict[str, Any]:
        """Flip pixels, boxes and sided classes together. A graph that can't be said in mirror image stays."""
        instances, relations = item["instances"], item["instances"].gt_relations
        classes = self._mirrored_objects[instances.gt_classes]
        predicates = self._mirrored_predicates[relations.predicates]
        if (classes < 0).any() or (predicates < 0).any():
            return item
        boxes = instances.gt_boxes.tensor.clone()
        boxes[:, 0::2] = instances.image_size[1] - boxes[:, [2, 0]]
        mirrored = Instances(
            instances.image_size,
            gt_boxes=Boxes(boxes),
            gt_classes=classes,
            gt_relations=Relations(len(boxes), relations.pairs, predicates),
        )
        return item | {"instances": mirrored} | ({"image": item["image"].flip(2)} if "image" in item else {})

    def _load(self, item: dict[str, Any]) -> _Loaded:
        key = (item["file_name"], item.get("ignore_exif", False))
        if (loaded := self._kept.get(key)) is None:
            pixels = T.AugInput(read_image(key[0], ignore_exif=key[1]))
            height, width = pixels.image.shape[:2]
            transform = self.augmentations(pixels)
            loaded = (to_tensor(pixels.image, self.image_format), transform, (width, height))
            if loaded[0].nbytes <= self._spare_bytes:
                self._kept[key] = loaded
                self._spare_bytes -= loaded[0].nbytes
        if item.get("width") and (item["width"], item["height"]) != loaded[2]:
            raise size_disagreement(key[0], (item["width"], item["height"]), loaded[2])
        return loaded


def to_tensor(rgb: np.ndarray, image_format: str | None) -> torch.Tensor:
    """(H, W, 3) RGB pixels as the (3, H, W) tensor that a model with this INPUT.FORMAT takes."""
    channels = rgb.transpose(2, 0, 1)
    return torch.from_numpy((channels[::-1] if image_format == "BGR" else channels).copy())


def _corners(annotation: dict[str, Any]) -> Any:
    return BoxMode.convert(annotation["bbox"], annotation["bbox_mode"], BoxMode.XYXY_ABS)
