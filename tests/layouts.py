"""Small files in exactly the layouts of VG150 and NYU Depth v2, quirks included."""

import math

import h5py
import numpy as np
from helpers import write_json
from PIL import Image
from scipy.io import savemat


def encode_vg_box(box, width, height):
    """A raw 1-based (x, y, w, h) as the HDF5 file's writer stores it."""
    scale, encoded = 1024 / max(width, height), []
    for start, size in ((box[0], box[2]), (box[1], box[3])):
        start = min(max(math.floor(scale * (start - 1)), 0), 1022)
        size = min(math.ceil(scale * size), 1024 - start)
        encoded.append((start + size // 2, size))
    return [encoded[0][0], encoded[1][0], encoded[0][1], encoded[1][1]]


def write_vg150(folder, images, *, name="VG-SGG.h5", image_folders=("VG_100K", "VG_100K_2")):
    """`images` have id, size, split, boxes as (label, x, y, w, h) and relations as (subject, predicate, object)."""
    arrays = {key: [] for key in ("boxes_1024", "labels", "relationships", "predicates")}
    ranges, records = [], []
    for row, image in enumerate(images):
        first_box, first_relation = len(arrays["labels"]), len(arrays["predicates"])
        for label, *box in image["boxes"]:
            arrays["boxes_1024"].append(encode_vg_box(box, *image["size"]))
            arrays["labels"].append([label])
        for subject, predicate, end in image["relations"]:
            arrays["relationships"].append([first_box + subject, first_box + end])
            arrays["predicates"].append([predicate])
        boxes = [first_box, len(arrays["labels"]) - 1] if image["boxes"] else [-1, -1]
        ranges.append(boxes + ([first_relation, len(arrays["predicates"]) - 1] if image["relations"] else [-1, -1]))
        width, height = image.get("recorded_size", image["size"])
        records.append({"image_id": image["id"], "width": width, "height": height, "url": "", "coco_id": None})
        if image_folders:
            (place := folder / image_folders[row % len(image_folders)]).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", image["size"], (row, 90, 200)).save(place / f"{image['id']}.jpg")
    for position, corrupt in enumerate((1592, 1722, 4616, 4617)):
        records.insert(2 * position, {"image_id": corrupt, "width": 9, "height": 9})
    write_json(folder / "image_data.json", records)
    labels, predicates = (
        {str(n + 1): f"{kind} {n + 1}" for n in range(count)} for kind, count in (("class", 150), ("predicate", 50))
    )
    write_json(
        folder / name.replace("VG-SGG", "VG-SGG-dicts").replace(".h5", ".json"),
        {"idx_to_label": labels, "idx_to_predicate": predicates},
    )
    with h5py.File(folder / name, "w") as file:
        file["split"] = np.array([image["split"] for image in images], np.int32)
        for key, values in arrays.items():
            file[key] = np.array(values, np.int64 if key in ("labels", "predicates") else np.int32)
        for key, column in zip(
            ("first_box", "last_box", "first_rel", "last_rel"), np.array(ranges, np.int32).T, strict=True
        ):
            file[f"img_to_{key}"] = column


def vg_image(image_id, split=0, **changes):
    boxes, relations = [(1, 3, 3, 30, 20), (150, 11, 9, 40, 30)], [(1, 50, 0)]
    return {"id": image_id, "size": (64, 48), "split": split, "boxes": boxes, "relations": relations} | changes


def write_nyu(folder):
    """Two equal frames. Their regions are 1 a book, 2 and 3 two chairs, 4 the floor, 5 a wall and 6 a picture."""
    names = ["book", "chair", "floor", "wall", "picture"]
    labels, instances = np.zeros((480, 640), np.uint16), np.zeros((480, 640), np.uint8)
    for label, instance, rows, columns in [
        (4, 1, (0, 300), (0, 640)),
        (3, 1, (400, 480), (0, 640)),
        (2, 2, (300, 400), (100, 200)),
        (2, 1, (300, 400), (300, 400)),
        (1, 1, (280, 300), (320, 360)),
        (5, 1, (100, 150), (200, 260)),
        (1, 2, (200, 203), (200, 203)),  # Nine pixels: too small.
        (1, 3, (0, 44), (0, 640)),  # Outside the crop.
    ]:
        labels[slice(*rows), slice(*columns)], instances[slice(*rows), slice(*columns)] = label, instance
    image = np.stack([labels * 50, instances * 80, labels * 0 + 7], axis=2).astype(np.uint8)
    (toolbox := folder / "toolbox" / "structure_classes").mkdir(parents=True)
    with h5py.File(folder / "nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        for key, frame in (("images", image), ("labels", labels), ("instances", instances)):
            file[key] = np.stack([frame.T] * 2)
        cells = [
            file.create_dataset(f"#refs#/{name}", data=np.array([[ord(c)] for c in name], np.uint16)) for name in names
        ]
        file["names"] = np.array([[cell.ref for cell in cells]], dtype=h5py.ref_dtype)
    rows = np.empty((2, 1), object)
    # The book's second row for one supporter doesn't count. The first chair has no row, and the wall a hidden one.
    rows[0, 0] = rows[1, 0] = np.array([[1, 2, 1], [1, 5, 2], [1, 2, 2], [3, 4, 1], [5, -1, 1], [6, 5, 2]], float)
    savemat(folder / "support_labels.mat", {"supportLabels": rows})
    savemat(folder / "splits.mat", {"trainNdxs": np.array([[2]]), "testNdxs": np.array([[1]])})
    (toolbox / "get_object_to_structure_class_map.m").write_text(
        "function m = get_object_to_structure_class_map()\n  m = containers.Map();\n"
        "  m('floor') = 1;\n  m('wall') = consts.STRUCTURE;\n  m('chair') = 3;\n  % m('book') = 3;\nend\n"
    )
