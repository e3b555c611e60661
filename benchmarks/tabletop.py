"""Generated camera frames of small objects with dense spatial relations, and four geometry rules to compare with.

python benchmarks/tabletop.py FOLDER            writes FOLDER/train and FOLDER/test, and scores the rules
python benchmarks/tabletop.py FOLDER MODEL      also says how many of the small objects MODEL finds
"""

import argparse
import itertools
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from sgg_d2 import Predictor
from sgg_d2.data import GraphDataset, load_dataset
from sgg_d2.data.formats import coco
from sgg_d2.evaluation.scorer import Scorer
from sgg_d2.structures import SceneGraph, Vocabulary
from sgg_d2.structures.boxes import box_iou

# Width and height in pixels, at the near edge of the table.
SIZES = {"box": (70, 44), "book": (64, 22), "bottle": (20, 56), "cup": (28, 32), "ball": (26, 26), "cube": (24, 24)}
VOCABULARY = Vocabulary(tuple(SIZES), ("on", "left of", "right of", "in front of", "behind", "near"))
WIDTH, HEIGHT = 640, 480
SMALL = 32
ANNOTATED_SHARE = 0.6


@dataclass
class Thing:
    name: str
    across: float
    depth: float
    box: tuple[float, float, float, float]
    support: int = -1


def lay_out(generator: random.Random) -> list[Thing]:
    """Things on a table seen in perspective. Some stand on a box or a book."""
    things: list[Thing] = []
    horizon = generator.uniform(120, 200)
    for _ in range(generator.randint(5, 9)):
        name, across, depth = generator.choice(list(SIZES)), generator.uniform(-1, 1), generator.random()
        scale = generator.uniform(0.9, 1.1) / (1 + 0.8 * depth)
        centre, bottom = WIDTH / 2 + 270 * across / (1 + 0.8 * depth), horizon + 260 * (1 - depth) / (1 + 0.8 * depth)
        thing = Thing(name, across, depth, standing(name, centre, bottom, scale))
        if things and box_iou(np.array([thing.box]), np.array([other.box for other in things])).max() > 0.05:
            continue
        things.append(thing)
        if name in ("box", "book") and generator.random() < 0.6:
            name, shift = generator.choice(("cup", "ball", "cube")), generator.uniform(-14, 14) * scale
            box = standing(name, centre + shift, thing.box[1] + 3, scale)
            things.append(Thing(name, across + shift / 270, depth, box, len(things) - 1))
    return things


def standing(name: str, centre: float, bottom: float, scale: float) -> tuple[float, float, float, float]:
    width, height = (side * scale for side in SIZES[name])
    return centre - width / 2, bottom - height, centre + width / 2, bottom


def relate(things: list[Thing], generator: random.Random) -> list[tuple[int, int, int]]:
    """From the places on the table. A pair can have several predicates, and not every pair is annotated."""
    rows = []
    for (first, subject), (second, end) in itertools.permutations(enumerate(things), 2):
        across, depth = subject.across - end.across, subject.depth - end.depth
        is_on = subject.support == second
        holds = (is_on, across < -0.2, across > 0.2, depth < -0.25, depth > 0.25, 0.06 < np.hypot(across, depth) < 0.35)
        if is_on or generator.random() < ANNOTATED_SHARE * (np.hypot(across, depth) < 0.9):
            rows += [(first, second, predicate) for predicate, is_true in enumerate(holds) if is_true]
    return rows


def draw(things: list[Thing], generator: random.Random) -> Image.Image:
    def colour(low: int, high: int) -> tuple[int, ...]:
        return tuple(generator.randint(low, high) for _ in range(3))

    image = Image.new("RGB", (WIDTH, HEIGHT), colour(150, 220))
    pen = ImageDraw.Draw(image)
    pen.polygon([(-60, HEIGHT), (WIDTH + 60, HEIGHT), (WIDTH - 110, 100), (110, 100)], fill=colour(110, 170))
    for thing in sorted(things, key=lambda thing: -thing.depth):
        x0, y0, x1, y1 = thing.box
        style: dict[str, Any] = {"fill": colour(20, 255), "outline": "#222222"}
        width, height = x1 - x0, y1 - y0
        if thing.name == "ball":
            pen.ellipse(thing.box, **style)
        elif thing.name == "bottle":
            pen.rectangle((x0 + width / 3, y0, x1 - width / 3, y1), **style)
            pen.rounded_rectangle((x0, y0 + height / 3, x1, y1), 3, **style)
        elif thing.name == "cup":
            pen.ellipse((x0 + width / 2, y0 + height / 5, x1, y1 - height / 5), outline=style["fill"], width=2)
            pen.polygon([(x0, y0), (x1 - width / 4, y0), (x1 - width / 3, y1), (x0 + width / 10, y1)], **style)
        else:
            pen.rectangle(thing.box, **style)
            pen.rectangle((x0, y0, x1, y0 + height / 4), fill="#eeeeee" if thing.name == "book" else None, outline=0)
    noise = np.random.default_rng(generator.getrandbits(32)).normal(0, 5, (HEIGHT, WIDTH, 3))
    return Image.fromarray((np.asarray(image.filter(ImageFilter.GaussianBlur(0.6))) + noise).clip(0, 255).astype("u1"))


def write_frames(folder: Path, count: int, seed: int) -> None:
    folder.mkdir(parents=True)
    generator = random.Random(seed)
    graphs: list[SceneGraph] = []
    while len(graphs) < count:
        if not len(rows := np.array(relate(things := lay_out(generator), generator))):
            continue
        draw(things, generator).save(path := folder / f"{len(graphs):04d}.jpg", quality=90)
        graph = SceneGraph(
            image_id=len(graphs),
            file_name=str(path),
            width=WIDTH,
            height=HEIGHT,
            boxes=np.array([thing.box for thing in things]),
            classes=np.array([VOCABULARY.objects.index(thing.name) for thing in things]),
        )
        graphs.append(graph.with_relations(rows[:, :2], rows[:, 2]))
    coco.write(GraphDataset(source="", vocabulary=VOCABULARY, graphs=graphs), folder / "annotations.json")


def by_rules(truth: SceneGraph) -> SceneGraph:
    """On, if it stands on the other's top; else left or right, in front or behind, or near. Closer pairs rank first."""
    pairs = np.array(list(itertools.permutations(range(len(truth.boxes)), 2)))
    subjects, ends = truth.boxes[pairs.T]
    across = (subjects[:, ::2].mean(axis=1) - ends[:, ::2].mean(axis=1)) / 200
    lower = (subjects[:, 3] - ends[:, 3]) / 240
    is_on = (np.abs(subjects[:, 3] - ends[:, 1]) < 6) & (np.abs(across) < 0.1)
    rules = [is_on, across < -0.2, across > 0.2, lower > 0.25, lower < -0.25]
    scores = np.where(is_on, 1, 1 / (1 + np.hypot(across, lower)))
    return replace(truth, object_scores=None).with_relations(pairs, np.select(rules, range(5), 5), scores)


def small_objects_found(model: str, truths: list[SceneGraph]) -> float:
    predictor, found = Predictor(model), []
    for truth in truths:
        graph = predictor(truth.file_name).graph
        matches = (box_iou(truth.boxes, graph.boxes) >= 0.5) & (truth.classes[:, None] == graph.classes)
        found += list(matches.any(axis=1)[(truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(axis=1) < SMALL**2])
    return 100 * float(np.mean(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", nargs="?")
    arguments = parser.parse_args()
    for part, count, seed in (("train", 150, 0), ("test", 50, 1)):
        if not (arguments.folder / part).exists():
            write_frames(arguments.folder / part, count, seed)
    truths = load_dataset(str(arguments.folder / "test" / "annotations.json")).graphs
    scorer = Scorer(truths, VOCABULARY)
    for image, truth in enumerate(truths):
        scorer.add(image, by_rules(truth))
    print("The rules, PredCls:", *(f"{key} {scorer.metrics()[key]:.1f}" for key in ("R@20", "R@50", "ngR@50")))
    if arguments.model:
        print(f"Objects under {SMALL} pixels that are found: {small_objects_found(arguments.model, truths):.1f}%")


if __name__ == "__main__":
    main()
