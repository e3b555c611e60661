#!/usr/bin/env python
"""The figures in the starter model's card, on a data set with VRD's vocabulary."""

import argparse
from dataclasses import replace

import numpy as np
from detectron2.utils.env import seed_all_rng
from tabulate import tabulate
from tqdm import tqdm

from sgg_d2 import NamedGraph, Predictor, SceneGraph, Vocabulary
from sgg_d2.config import set_vocabulary
from sgg_d2.data import SceneGraphMapper, load_dataset
from sgg_d2.data.dataset import to_dataset_dict
from sgg_d2.engine import Trainer, load_config
from sgg_d2.engine.evaluation.testing import load_test_set
from sgg_d2.evaluation import Scorer
from sgg_d2.structures import graph_from_instances
from sgg_d2.structures.boxes import box_iou
from sgg_d2.structures.vocabulary import match_names

# Where COCO, which the detector knows, and VRD have different words for one thing.
VRD_NAMES = {
    "backpack": "bag",
    "bicycle": "bike",
    "cell phone": "phone",
    "couch": "sofa",
    "dining table": "table",
    "fire hydrant": "hydrant",
    "handbag": "bag",
    "potted plant": "plant",
    "sports ball": "ball",
    "tv": "monitor",
}
THRESHOLDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)


def recall(truths: list[SceneGraph], predictions: list[SceneGraph], vocabulary: Vocabulary) -> list[float]:
    scorer = Scorer(truths, vocabulary)
    for image, prediction in enumerate(predictions):
        scorer.add(image, prediction)
    metrics = scorer.metrics()
    return [len(scorer.matches()), metrics["R@20"], metrics["R@50"], metrics["mR@50"]]


def detection(arguments: argparse.Namespace) -> None:
    """SGDet recall, and how the shown triplets change with the threshold."""
    predictor = Predictor()
    vocabulary = predictor.vocabulary
    truths = load_dataset(arguments.dataset, with_images=True).with_vocabulary(vocabulary).graphs
    to_vrd = match_names([VRD_NAMES.get(name, name) for name in vocabulary.objects], vocabulary.objects)
    found = [predictor(truth.file_name).graph for truth in tqdm(truths, disable=None)]
    found = [replace(graph, classes=to_vrd[graph.classes]) for graph in found]
    known = to_vrd[match_names(predictor.model.box_source.class_names(), vocabulary.objects)]
    findable = [truth.select_objects(np.isin(truth.classes, known)) for truth in truths]
    rows = [[name, *recall(part, found, vocabulary)] for name, part in (("all", truths), ("known classes", findable))]
    print(tabulate(rows, ["SGDet", "Triplets", "R@20", "R@50", "mR@50"], "github", floatfmt=".1f"))

    rows = []
    for threshold in THRESHOLDS:
        shown = [
            NamedGraph(graph, vocabulary).confident(predictor.cfg.TEST.SHOW_TOP_K, threshold).graph for graph in found
        ]
        right, judged, annotated = np.sum([_judge(*pair) for pair in zip(findable, shown, strict=True)], axis=0)
        count = sum(len(graph.pairs) for graph in shown)
        rows.append([threshold, count / len(shown), 100 * right / max(judged, 1), 200 * right / (count + annotated)])
    print(
        tabulate(
            rows, ["Threshold", "Shown an image", "Right, where the pair is annotated", "F1"], "github", floatfmt=".3g"
        )
    )


def _judge(truth: SceneGraph, shown: SceneGraph) -> tuple[int, int, int]:
    """The shown triplets that are true, those whose ordered pair is annotated, and the annotated pairs."""
    same = (box_iou(shown.boxes, truth.boxes) >= 0.5) & (shown.classes[:, None] == truth.classes)
    on_pair = same[shown.pairs[:, 0]][:, truth.pairs[:, 0]] & same[shown.pairs[:, 1]][:, truth.pairs[:, 1]]
    right = on_pair & (shown.predicates[:, None] == truth.predicates)
    return right.any(axis=1).sum(), on_pair.any(axis=1).sum(), len(np.unique(np.sort(truth.pairs, axis=1), axis=0))


def unseen_names(arguments: argparse.Namespace) -> None:
    """Train without 20 classes, then score the triplets that have them, with their names and with blank ones."""
    full = load_dataset(arguments.graphs).vocabulary
    left_out = np.random.default_rng(0).choice(full.objects, 20, replace=False).tolist()
    cfg = load_config("starter_training", ["DATASETS.TRAIN", arguments.graphs, "OUTPUT_DIR", arguments.output])
    set_vocabulary(cfg, full - Vocabulary(objects=tuple(left_out)))
    seed_all_rng(cfg.SEED)
    trainer = Trainer(cfg)
    trainer.train()
    cfg = trainer.cfg
    cfg.DATASETS.TEST = (arguments.dataset,)
    dataset = load_test_set(cfg, arguments.dataset)
    first_unseen = len(full.objects) - len(left_out)
    dataset.graphs = [
        graph.select_relations((graph.classes[graph.pairs] >= first_unseen).any(axis=1)) for graph in dataset.graphs
    ]

    stage, mapper = trainer.model.eval().roi_heads.relation_branch, SceneGraphMapper(cfg, is_train=False)
    rows = []
    for title, names in (
        ("their names", dataset.vocabulary.objects[first_unseen:]),
        ("a blank name", [""] * len(left_out)),
    ):
        stage.set_extra_classes(names)
        outputs = (trainer.model([mapper(to_dataset_dict(graph))])[0]["predcls"] for graph in dataset.graphs)
        rows.append([title, *recall(dataset.graphs, list(map(graph_from_instances, outputs)), dataset.vocabulary)])
    print("Left out:", ", ".join(sorted(left_out)))
    print(tabulate(rows, ["PredCls with", "Triplets", "R@20", "R@50", "mR@50"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for measure in (detection, unseen_names):
        command = commands.add_parser(measure.__name__.replace("_", "-"), help=measure.__doc__)
        command.add_argument("dataset", metavar="DATASET")
        command.set_defaults(measure=measure)
    command.add_argument("--graphs", required=True, metavar="FILE", help="the graphs to train on")
    command.add_argument("--output", default="output/starter_unseen_names", metavar="DIR")
    chosen = parser.parse_args()
    chosen.measure(chosen)
