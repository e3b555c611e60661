"""Image files of every kind, and the mapper's crops and flips."""

import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.structures import BoxMode
from helpers import coco_content, write_json
from PIL import Image

from sgg_d2 import InputError, Vocabulary
from sgg_d2.data import SceneGraphMapper, load_dataset, read_image
from sgg_d2.data.images import image_size
from sgg_d2.data.mirror import mirrored_classes

GREY = np.repeat(np.array([[40, 200]], np.uint8), 16, axis=1).repeat(16, axis=0)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.png"),
        ("I;16", "a.png"),
        ("I;16", "a.tif"),
        ("RGBA", "a.PNG"),
        ("P", "a.gif"),
        ("CMYK", "a.JPG"),
        ("RGB", "a.webp"),
        ("LA", "a.png"),
    ],
)
def test_every_kind_of_image_gives_its_pixels(mode, name):
    (Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREY).convert(mode)).save(
        name
    )
    pixels = read_image(name)
    assert (pixels.shape, pixels.dtype) == ((16, 32, 3), np.uint8)
    assert np.abs(pixels[8, [4, 28]].astype(int) - [[40], [200]]).max() <= 3


def save_sideways(name, pixels):
    """Stored turned left, with the EXIF tag that turns it back."""
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(pixels)).save(name, exif=exif)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
def test_exif_rotation_gives_upright_pixels_and_sizes(name):
    save_sideways(name, GREY)
    assert image_size(name) == image_size(name, decode=True) == (32, 16)
    assert np.abs(read_image(name)[8, [4, 28], 0].astype(int) - [40, 200]).max() <= 3


def test_a_recorded_size_that_ignores_exif_names_the_file_and_exif(tmp_path):
    save_sideways("a.png", np.zeros((100, 80), np.uint8))
    with pytest.raises(InputError, match=r"a\.png is 80×100 .*EXIF"):
        load_dataset(write_json(tmp_path / "a.json", coco_content()), with_images=True)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_file_cut_short_is_found_before_training(tmp_path, name):
    Image.effect_noise((200, 200), 60).save(name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:4000])
    with pytest.raises(InputError, match="can't be read"):
        image_size(name, decode=True)


def test_an_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    for side in (13_000, 40_000):
        (tmp_path / "a.ppm").write_text(f"P6 {side} {side} 255 ")
        with pytest.raises(InputError, match="limit of 150 megapixels"):
            read_image("a.ppm")


VOCABULARY = Vocabulary(("cup", "left hand", "right hand", "left shoe"), ("on", "left of", "right of", "right next to"))


def record(boxes, relations, classes=(0, 0, 0, 0), crowd=None):
    Image.fromarray(GREY).save("a.png")
    annotations = [
        {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": label, "iscrowd": index == crowd}
        for index, (box, label) in enumerate(zip(boxes, classes, strict=False))
    ]
    return {"file_name": "a.png", "annotations": annotations, "relations": relations}


def mapper(is_train=True, augmentations=(), **options):
    return SceneGraphMapper(
        is_train, augmentations=list(augmentations), image_format="RGB", vocabulary=VOCABULARY, **options
    )


def described(item):
    instances = item["instances"]
    relations = instances.gt_relations
    return (
        instances.gt_boxes.tensor.tolist(),
        instances.gt_classes.tolist(),
        relations.pairs.tolist(),
        relations.predicates.tolist(),
    )


@pytest.mark.parametrize(("box", "crowd"), [([5, 5, 5, 9], None), ([5, 5, 9, 9], 1)])
def test_training_drops_an_empty_or_crowd_box_but_testing_keeps_it(box, crowd):
    source = record([[0, 0, 4, 4], box, [20, 0, 30, 9]], [[0, 0, 1], [2, 1, 0]], crowd=crowd)
    assert described(mapper()(source))[2:] == ([[1, 0]], [1])
    assert described(mapper(is_train=False)(source))[2:] == ([[0, 1], [2, 0]], [0, 1])


def test_a_crop_that_removes_the_first_object_renumbers_the_edges():
    source = record([[0, 0, 4, 4], [12, 2, 18, 9], [20, 0, 30, 9]], [[0, 0, 1], [2, 1, 1]])
    item = mapper(augmentations=[T.CropTransform(10, 0, 22, 16)])(source)
    assert described(item) == ([[2, 2, 8, 9], [10, 0, 20, 9]], [0, 0], [[1, 0]], [1])


def test_a_flip_changes_pixels_boxes_and_sides_together_and_two_change_nothing():
    source = record([[0, 0, 4, 4], [20, 0, 30, 9]], [[0, 1, 1], [1, 0, 0]], classes=[1, 0])
    item, flipped, restored = (mapper(augmentations=[T.RandomFlip(prob=1)] * count)(source) for count in range(3))
    assert described(flipped) == ([[28, 0, 32, 4], [2, 0, 12, 9]], [2, 0], [[0, 1], [1, 0]], [2, 0])
    assert flipped["image"][0, 0, [0, -1]].tolist() == [200, 40]
    assert described(restored) == described(item)
    assert torch.equal(restored["image"], item["image"])


@pytest.mark.parametrize(("predicate", "label", "corners"), [(0, 0, {0, 28}), (3, 0, {0}), (0, 3, {0})])
def test_a_sided_name_with_no_partner_stops_the_flip(predicate, label, corners):
    source, flipping = (
        record([[0, 0, 4, 4], [20, 0, 30, 9]], [[0, predicate, 1]], [label, 0]),
        mapper(augmentations=[T.ResizeShortestEdge(16), T.RandomFlip()], keep_bytes=10**6),
    )
    assert {described(flipping(source))[0][0][0] for _ in range(20)} == corners


def test_sides_are_whole_words_in_any_spelling():
    names = [
        "to_the_Left_of",
        "to the right of",
        "leftOf",
        "rightOf",
        "upright",
        "leftover",
        "LEFT-OF",
        "RIGHT-OF",
        "onLeft",
        "onRight",
        "左側",
        "右側",
    ]
    assert mirrored_classes(names, [("left", "right"), ("左", "右")]).tolist() == [1, 0, 3, 2, 4, 5, 7, 6, 9, 8, 11, 10]
