"""Generated scenes whose relations follow from the picture, and not from the objects' classes."""

import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..structures import SceneGraph, Vocabulary
from .dataset import GraphDataset
from .formats import coco

VOCABULARY = Vocabulary(("block", "ball", "cone", "frame"), ("on", "inside", "left of", "right of"))
SIZE = (192, 128)
_FLOOR = 116
_COLOURS = ("#d1495b", "#edae49", "#00798c", "#30638e", "#6a994e", "#8e5ea2", "#e76f51")

Shape = tuple[str, tuple[int, int, int, int]]


def write_scenes(folder: Path, count: int, seed: int) -> Path:
    """Draw `count` scenes into `folder`, and return the path of their annotation file."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = random.Random(seed)
    graphs = []
    for index in range(count):
        shapes, relations = _lay_out(generator)
        path = folder / f"{index:04d}.png"
        _draw(shapes, generator).save(path)
        rows = np.array([(subject, end, VOCABULARY.predicates.index(name)) for subject, name, end in relations])
        graphs.append(
            SceneGraph(
                image_id=index,
                file_name=str(path),
                width=SIZE[0],
                height=SIZE[1],
                boxes=np.array([box for _, box in shapes], dtype=np.float64),
                classes=np.array([VOCABULARY.objects.index(name) for name, _ in shapes]),
                pairs=rows[:, :2],
                predicates=rows[:, 2],
            )
        )
    annotations = folder / "annotations.json"
    coco.write(GraphDataset(source=str(annotations), vocabulary=VOCABULARY, graphs=graphs), annotations)
    return annotations


def _lay_out(generator: random.Random) -> tuple[list[Shape], list[tuple[int, str, int]]]:
    """Two or three piles in a row. Each object on the floor is left or right of the next."""
    shapes: list[Shape] = []
    relations = []
    piles = generator.choice((2, 3, 3))
    slot = SIZE[0] // piles
    previous_base = None
    for pile in range(piles):
        base = len(shapes)
        name = generator.choice(("block", "block", "frame", "frame", "ball", "cone"))
        side = generator.randint(44, 54) if name == "frame" else generator.randint(28, 44)
        centre = pile * slot + generator.randint(side // 2 + 4, slot - side // 2 - 4)
        shapes.append((name, _square(centre, _FLOOR, side)))
        if previous_base is not None:
            relations += [(previous_base, "left of", base), (base, "right of", previous_base)]
        previous_base = base
        for predicate, possible, bottom, largest in (
            ("inside", name == "frame", _FLOOR - 9, 28),
            ("on", name in ("block", "frame"), _FLOOR - side, 34),
        ):
            if possible and generator.random() < 0.7:
                relations.append((len(shapes), predicate, base))
                box = _square(centre + generator.randint(-3, 3), bottom, generator.randint(22, largest))
                shapes.append((generator.choice(("block", "ball", "cone")), box))
    # The order of the objects must not give their relations away.
    order = generator.sample(range(len(shapes)), len(shapes))
    return [shapes[old] for old in order], [
        (order.index(subject), predicate, order.index(end)) for subject, predicate, end in relations
    ]


def _square(centre: int, bottom: int, side: int) -> tuple[int, int, int, int]:
    return centre - side // 2, bottom - side, centre - side // 2 + side, bottom


def _draw(shapes: list[Shape], generator: random.Random) -> Image.Image:
    image = Image.new("RGB", SIZE, tuple(generator.randint(225, 250) for _ in range(3)))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, _FLOOR, *SIZE), fill="#b8b0a2")
    colours = generator.choices(_COLOURS, k=len(shapes))
    for (name, (x0, y0, x1, y1)), colour in zip(shapes, colours, strict=True):
        box = (x0, y0, x1 - 1, y1 - 1)
        if name == "block":
            draw.rectangle(box, fill=colour, outline="#222222")
        elif name == "ball":
            draw.ellipse(box, fill=colour, outline="#222222")
        elif name == "cone":
            draw.polygon([(x0, y1 - 1), (x1 - 1, y1 - 1), ((x0 + x1) // 2, y0)], fill=colour, outline="#222222")
        else:
            draw.rectangle(box, outline=colour, width=4)
    return image
