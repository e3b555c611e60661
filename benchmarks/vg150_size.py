#!/usr/bin/env python
"""Write random data of VG150's size and layout, with image files, for rehearsing its configs. It takes 5 GB."""

import argparse
import io
import json
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

TRAINING_IMAGES, TEST_IMAGES = 75_651, 32_422
SIZES = ((500, 375), (800, 600), (375, 500), (1024, 683))


def write_graphs(folder: Path, generator: np.random.Generator) -> None:
    """About 11 boxes and 6 relations an image, with long tails. One image in six has no relation."""
    count = TRAINING_IMAGES + TEST_IMAGES
    boxes = generator.negative_binomial(3, 0.25, count) + 2
    relations = generator.geometric(1 / 7, count) * (generator.random(count) > 1 / 6)
    first_box, first_relation = boxes.cumsum() - boxes, relations.cumsum() - relations
    image = np.repeat(np.arange(count), relations)
    subjects = generator.integers(boxes[image])
    objects = (subjects + generator.integers(1, boxes[image])) % boxes[image]
    sides = generator.integers(40, 500, (boxes.sum(), 2))
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file["split"] = np.repeat([0, 2], [TRAINING_IMAGES, TEST_IMAGES])
        file["boxes_1024"] = np.hstack([generator.integers(sides // 2 + 1, 670 - sides // 2), sides])
        file["relationships"] = first_box[image, None] + np.column_stack([subjects, objects])
        for name, rows, classes in (("labels", boxes.sum(), 150), ("predicates", len(image), 50)):
            file[name] = (generator.zipf(1.4, (rows, 1)) - 1) % classes + 1
        for name, first, counts in (("box", first_box, boxes), ("rel", first_relation, relations)):
            file[f"img_to_first_{name}"] = np.where(counts, first, -1)
            file[f"img_to_last_{name}"] = np.where(counts, first + counts - 1, -1)
    kinds = (("label", 150), ("predicate", 50))
    names = {f"idx_to_{kind}": {n: f"{kind} {n}" for n in range(1, classes + 1)} for kind, classes in kinds}
    (folder / "VG-SGG-dicts.json").write_text(json.dumps(names))


def write_images(folder: Path, generator: np.random.Generator) -> None:
    pictures, records = [io.BytesIO() for _ in SIZES], []
    for picture, size in zip(pictures, SIZES, strict=True):
        Image.fromarray(generator.integers(256, size=(24, 32, 3), dtype=np.uint8)).resize(size).save(picture, "JPEG")
    (folder / "VG_100K").mkdir()
    for number in range(10_000, 10_000 + TRAINING_IMAGES + TEST_IMAGES):
        # What follows a JPEG's end is not read, and makes each file differ from the others.
        content = pictures[number % len(SIZES)].getvalue() + generator.bytes(int(generator.integers(8, 20_000)))
        (folder / "VG_100K" / f"{number}.jpg").write_bytes(content)
        records.append({"image_id": number} | dict(zip(("width", "height"), SIZES[number % len(SIZES)], strict=True)))
    (folder / "image_data.json").write_text(json.dumps(records))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="for DETECTRON2_DATASETS; it must not hold a vg folder")
    (target := parser.parse_args().root / "vg").mkdir(parents=True)
    for write in (write_graphs, write_images):
        write(target, np.random.default_rng(0))
