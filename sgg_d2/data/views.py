"""The two random views of an image that BYOL compares."""

from typing import Any

import torch
from torchvision.transforms import v2

from .images import read_image
from .mapper import to_tensor


class TwoViewMapper:
    """BYOL's augmentations: the first view is always blurred, and only the second may be solarised."""

    def __init__(self, *, crop_size: int, image_format: str) -> None:
        self.image_format = image_format
        self._views = [
            _augmentation(crop_size, blur=1.0, solarize=0.0),
            _augmentation(crop_size, blur=0.1, solarize=0.2),
        ]

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        image = to_tensor(read_image(record["file_name"]))
        views = torch.stack([augment(image) for augment in self._views])
        return record | {"views": views.flip(1) if self.image_format == "BGR" else views}


def _augmentation(size: int, *, blur: float, solarize: float) -> v2.Compose:
    scale = size / 224
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, interpolation=v2.InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(2 * round(6 * scale) + 1, (0.1 * scale, 2.0 * scale))], p=blur),
            v2.RandomSolarize(128, p=solarize),
        ]
    )
