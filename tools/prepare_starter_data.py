#!/usr/bin/env python
"""Write the starter model's training files, in the native format, from the data that its model card names."""

import argparse
import json
import random
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sgg_d2 import SceneGraph, Vocabulary
from sgg_d2.data import GraphDataset, load_dataset
from sgg_d2.data.formats import coco

# Everyday things that VRD and COCO lack, by Flickr's words. Captions name too few of the others to teach a detector.
EVERYDAY = {name: name for name in ("beach", "dress", "fence", "sidewalk", "slide", "snow", "stick", "swing", "wall")}
EVERYDAY |= dict.fromkeys(("water", "ocean", "lake", "river", "pool", "wave"), "water") | {
    "rock": "rock",
    "rocks": "rock",
}
PHOTOGRAPHS_OF_A_THING = 150
VAGUE = {"animal", "body part", "clothing", "instrument", "other", "person", "place", "thing", "vehicle"}
USES_OF_A_NOUN = 8
PLAINER = {
    "in the front of": "in front of",
    "look": "look at",
    "on the left of": "left of",
    "on the right of": "right of",
    "on the top of": "on top of",
}
# Visual Genome's names were lemmatised.
RESTORED = {"have": "has", "jean": "jeans", "lay on": "lie on", "pant": "pants", "rid": "ride", "short": "shorts"}
RESTORED |= {"inside of": "inside", "on front of": "on the front of", "on side of": "on the side of", "ski": "skis"}
STEMS = {"bit": "bite", "chas": "chase", "driv": "drive", "ly": "lie", "rid": "ride", "slid": "slide", "us": "use"}


def plain_form(predicate: str) -> str:
    """Such as "sit on" for "sitting on"."""
    if not (parts := re.fullmatch(r"(\w+)ing\b(.*)", predicate)):
        return PLAINER.get(predicate, predicate)
    stem = re.sub(r"([mnt])\1$", r"\1", parts[1])
    return STEMS.get(stem, stem) + parts[2]


def with_plain_forms(dataset: GraphDataset) -> GraphDataset:
    """Each relation also holds under its predicate's plain form, which teaches that the two agree."""
    forms = tuple(map(plain_form, dataset.vocabulary.predicates))
    vocabulary = dataset.vocabulary | Vocabulary(predicates=forms)
    plain = np.array([vocabulary.predicates.index(form) for form in forms])

    def doubled(graph: SceneGraph) -> SceneGraph:
        rows = [np.column_stack([graph.pairs, named]) for named in (graph.predicates, plain[graph.predicates])]
        both = np.unique(np.concatenate(rows), axis=0)
        return graph.with_relations(both[:, :2], both[:, 2])

    return replace(dataset, vocabulary=vocabulary, graphs=list(map(doubled, dataset.graphs)))


def load_with_nouns(path: Path) -> GraphDataset:
    """A native file whose boxes each have a "noun". In every other image, it replaces a vague class."""
    content = json.loads(path.read_text())
    numbers = {category["name"]: category["id"] for category in content["categories"]}
    vague, images = {numbers[name] for name in VAGUE}, {image["id"] for image in content["images"][::2]}
    boxes = [box for box in content["annotations"] if box["category_id"] in vague and box["image_id"] in images]
    uses = Counter(box["noun"] for box in boxes)
    for box in boxes:
        if uses[box["noun"]] >= USES_OF_A_NOUN:
            box["category_id"] = numbers.setdefault(box["noun"], max(numbers.values()) + 1)
    content["categories"] = [{"id": number, "name": name} for name, number in numbers.items()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, path.name).write_text(json.dumps(content))
        return load_dataset(str(Path(folder, path.name)))


def renamed(dataset: GraphDataset, rename: Callable[[str], str]) -> GraphDataset:
    names = Vocabulary(
        tuple(map(rename, dataset.vocabulary.objects)), tuple(map(rename, dataset.vocabulary.predicates))
    )
    return replace(dataset, vocabulary=names).with_vocabulary(names | Vocabulary())


def restored(name: str) -> str:
    name = name.removeprefix("be ").removesuffix(" a")
    return RESTORED.get(name, name)


def everyday_things(flickr: GraphDataset) -> GraphDataset:
    """Some photographs of each of them. Nothing else is annotated, so nothing else is taught as background."""
    dataset = renamed(flickr, lambda name: EVERYDAY.get(name, name))
    dataset.graphs = [graph.select_relations(slice(0)) for graph in dataset.graphs]
    dataset = dataset.with_vocabulary(Vocabulary(tuple(sorted(set(EVERYDAY.values()))), ("on",)))
    chosen, uses = [], Counter[int]()
    for graph in random.Random(0).sample(dataset.graphs, len(dataset.graphs)):
        if any(uses[label] < PHOTOGRAPHS_OF_A_THING for label in graph.classes.tolist()):
            chosen.append(graph)
            uses.update(set(graph.classes.tolist()))
    return replace(dataset, graphs=chosen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("vrd", "flickr", "vrd-graphs", "vg-graphs"):
        parser.add_argument(f"--{name}", required=True, type=load_dataset, metavar="DATASET")
    parser.add_argument("--flickr-graphs", required=True, type=Path, metavar="FILE")
    parser.add_argument("--output", type=Path, default=Path("output/starter_data"))
    given = parser.parse_args()
    given.output.mkdir(parents=True, exist_ok=True)
    files = {
        "vrd": with_plain_forms(given.vrd),
        "flickr": with_plain_forms(given.flickr),
        "everyday_things": everyday_things(given.flickr),
        "vrd_graphs": with_plain_forms(given.vrd_graphs),
        "flickr_graphs": with_plain_forms(load_with_nouns(given.flickr_graphs)),
        "vg_graphs": renamed(given.vg_graphs, restored),
    }
    for name, dataset in files.items():
        coco.write(dataset, given.output / f"{name}.json")


if __name__ == "__main__":
    main()
