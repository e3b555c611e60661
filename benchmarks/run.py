#!/usr/bin/env python
"""Time sgg_d2 beside a plain fp32 transcription of the papers, in one run, on seeded inputs."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import baseline
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import SimpleTrainer
from detectron2.modeling import build_model
from detectron2.solver.build import maybe_add_gradient_clipping
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from measure import Work, compare_memory, compare_time, peak_megabytes
from PIL import Image
from plain_model import plain_copy
from tabulate import tabulate

from sgg_d2 import Relations, SceneGraph, Vocabulary
from sgg_d2.config import set_vocabulary
from sgg_d2.data import SceneGraphMapper
from sgg_d2.engine import load_config
from sgg_d2.engine.training.optimizer import build_optimizer
from sgg_d2.engine.training.step import TrainingStep
from sgg_d2.errors import MAX_OBJECTS_PER_IMAGE
from sgg_d2.evaluation import Scorer
from sgg_d2.structures import graph_from_instances

# The sizes of VG150: its vocabulary, a typical image once resized, and that image's annotations.
VOCABULARY = Vocabulary(tuple(f"class {n}" for n in range(150)), tuple(f"predicate {n}" for n in range(50)))
SIZE, TRUE_BOXES, TRUE_TRIPLETS = (600, 800), 12, 7
Figures = dict[str, Any]


def random_boxes(count: int) -> torch.Tensor:
    """Boxes whose sides run from a twentieth of the image to all of it, with small ones the commonest."""
    limit = torch.tensor(SIZE[::-1])
    sides = limit * 20 ** -torch.rand(count, 1) * (0.6 + 0.4 * torch.rand(count, 2))
    corners = torch.rand(count, 2) * (limit - sides)
    return torch.cat([corners, corners + sides], dim=1)


def annotated_input() -> dict[str, Any]:
    pairs = baseline.ordered_pairs(TRUE_BOXES)
    relations = Relations(
        TRUE_BOXES, pairs[torch.randperm(len(pairs))[:TRUE_TRIPLETS]], torch.randint(50, (TRUE_TRIPLETS,))
    )
    instances = Instances(
        SIZE,
        gt_boxes=Boxes(random_boxes(TRUE_BOXES)),
        gt_classes=torch.randint(150, (TRUE_BOXES,)),
        gt_relations=relations,
    )
    return {"image": torch.randint(256, (3, *SIZE), dtype=torch.uint8), "instances": instances}


def _scored_image(boxes: int) -> tuple[SceneGraph, SceneGraph]:
    """A true graph, and an SGCls prediction for every pair that is right about half of the time."""
    rng, pairs = np.random.default_rng(np.random.randint(2**31)), baseline.ordered_pairs(boxes).numpy()
    rows = rng.integers(len(pairs), size=max(boxes // 2, 1))
    truth = SceneGraph(
        boxes=random_boxes(boxes).numpy(),
        classes=rng.integers(150, size=boxes),
        pairs=pairs[rows],
        predicates=rng.integers(50, size=len(rows)),
    )
    logits = rng.normal(size=(len(pairs), 50)).astype(np.float32)
    logits[rows, truth.predicates] += 4
    probabilities = torch.from_numpy(logits).softmax(dim=1).numpy()
    return truth, replace(
        truth,
        classes=np.where(rng.random(boxes) < 0.8, truth.classes, 0),
        object_scores=rng.uniform(0.5, 1, boxes),
        pairs=pairs,
        predicates=probabilities.argmax(axis=1),
        probabilities=probabilities,
    )


@contextmanager
def _proposing(model: Any) -> Iterator[None]:
    """As with PAIR_PROPOSAL.ABOVE_OBJECTS 0."""
    proposer = model.relation_branch.proposer
    usual, proposer.above_objects = proposer.above_objects, 0
    yield
    proposer.above_objects = usual


def _relating(model: Any, features: Any, nodes: list[Instances], *_: Any) -> Work:
    """From the feature map to a ranked graph."""
    branch = model.eval().relation_branch
    return torch.no_grad()(lambda: branch(features, [Instances(SIZE, pred_boxes=nodes[0].pred_boxes)]))


@dataclass
class Models:
    """A paper's config with seeded random weights, as we run it and as the baseline does."""

    cfg: CfgNode
    ours: Any
    plain: Any


@dataclass
class Benchmark:
    """Each public method is a case, and returns its figures."""

    device: str
    boxes: int
    repeats: int

    def imp_head(self) -> Figures:
        return self._same_outputs(*self._relation_stage(self._imp, self.boxes))

    def schemata_head(self) -> Figures:
        ours, plain = (model.eval().roi_heads.relation_branch for model in (self._schemata.ours, self._schemata.plain))
        with torch.no_grad():
            graph = ours.batch(*self._stage_inputs(self.boxes))
        return self._same_outputs(*(torch.no_grad()(lambda head=stage.head: head(graph)) for stage in (ours, plain)))

    def imp_head_proposed(self) -> Figures:
        return self._proposed_against_every_pair(self._imp)

    def schemata_head_proposed(self) -> Figures:
        return self._proposed_against_every_pair(self._schemata)

    def imp_predict(self) -> Figures:
        return self._predict(self._imp)

    def schemata_predict(self) -> Figures:
        return self._predict(self._schemata)

    def evaluator(self) -> Figures:
        return self._evaluate(TRUE_BOXES)

    def evaluator_large(self) -> Figures:
        return self._evaluate(self.boxes)

    def three_tasks(self) -> Figures:
        """What sharing one backbone pass gains by itself: both sides run our code."""
        model, item, tasks = self._imp.ours.eval(), annotated_input(), ("predcls", "sgcls", "sgdet")

        def run(passes: list[tuple[str, ...]]) -> None:
            for model.tasks in passes:
                model([item])

        figures = compare_time(lambda: run([tasks]), lambda: run([(task,) for task in tasks]), self.repeats)
        model.tasks = tasks
        return figures

    def train_step(self) -> Figures:
        models, batch = self._imp, [annotated_input() for _ in range(2)]
        cfg, batches = models.cfg.clone(), [batch] * (self.repeats + 1)
        cfg.SOLVER.BASE_LR = 0.0  # Random weights on noise would soon diverge.
        optimizer = build_optimizer(cfg, models.ours)
        # The recipe clips gradients, so the baseline does too, in detectron2's way.
        cfg.SOLVER.CLIP_GRADIENTS.update(ENABLED=True, CLIP_TYPE="norm", CLIP_VALUE=cfg.SOLVER.MAX_GRAD_NORM)
        ours = TrainingStep(
            models.ours, batches, optimizer, mixed_precision=False, max_grad_norm=cfg.SOLVER.MAX_GRAD_NORM
        )
        trained = [weights for weights in models.plain.parameters() if weights.requires_grad]
        plain_optimizer = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)(trained, lr=0, weight_decay=0, fused=True)
        plain = SimpleTrainer(models.plain, batches, plain_optimizer)
        with EventStorage():
            return compare_time(ours.run_step, plain.run_step, self.repeats)

    def peak_memory(self) -> Figures:
        return compare_memory(*self._relation_stage(self._imp, 2 * self.boxes))

    def crowded(self) -> Figures:
        """Ten times the boxes under default settings, against the baseline's cost for as many pairs."""
        model, count = self._imp.ours, min(10 * self.boxes, MAX_OBJECTS_PER_IMAGE)
        ours, plain = _relating(model, *self._stage_inputs(count)), self._relation_stage(self._imp, self.boxes)[1]
        figures, scale = compare_time(ours, plain, 1), count * (count - 1) / (self.boxes * (self.boxes - 1))
        return {"speedup": figures["speedup"] * scale, "ours_s": figures["ours_s"], "ours_mb": peak_megabytes(ours)}

    @cached_property
    def _imp(self) -> Models:
        return self._build("imp_vgg16")

    @cached_property
    def _schemata(self) -> Models:
        return self._build("schemata_vgg16")

    def _build(self, config: str) -> Models:
        settings = {
            "MODEL.DEVICE": self.device,
            "MODEL.TIMM.PRETRAINED": False,
            "MODEL.SCENE_GRAPH.NODES_PER_IMAGE": self.boxes,
            # An untrained detector must still fill the graph.
            "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0067 * (config != "imp_vgg16"),
            "MODEL.RPN.NMS_THRESH": 0.5,
            "TEST.DETECTIONS_PER_IMAGE": -1,
            # Under 1% of VG150's images would fit in the cache.
            "MODEL.FEATURE_CACHE.GIGABYTES": 0.0,
        }
        cfg = load_config(config, [word for setting in settings.items() for word in setting])
        set_vocabulary(cfg, VOCABULARY)
        model = build_model(cfg)
        model.relation_branch.proposer.steps += 1000  # An untrained one would keep every pair.
        return Models(cfg, model, plain_copy(model, cfg.MODEL.TIMM.NAME))

    def _stage_inputs(self, count: int) -> tuple[Any, ...]:
        features = torch.randn(1, 512, SIZE[0] // 16, SIZE[1] // 16).relu().to(self.device)
        boxes = random_boxes(count).to(self.device)
        nodes = Instances(SIZE, pred_boxes=Boxes(boxes))
        return {"stage4": features}, [nodes], [boxes], [baseline.ordered_pairs(count, self.device)]

    def _relation_stage(self, models: Models, count: int) -> list[Work]:
        """From the feature map to logits."""
        inputs = self._stage_inputs(count)
        stages = [model.eval().roi_heads.relation_branch for model in (models.ours, models.plain)]
        return [torch.no_grad()(lambda stage=stage: stage.head(stage.batch(*inputs))) for stage in stages]

    def _proposed_against_every_pair(self, models: Models) -> Figures:
        inputs = self._stage_inputs(self.boxes)
        with _proposing(models.ours):
            return compare_time(_relating(models.ours, *inputs), _relating(models.plain, *inputs), self.repeats)

    def _same_outputs(self, ours: Callable[[], Any], plain: Callable[[], Any]) -> Figures:
        difference = (ours().predicate_logits[-1] - plain().predicate_logits[-1]).abs().max().item()
        return compare_time(ours, plain, self.repeats) | {"max_difference": difference}

    def _predict(self, models: Models) -> Figures:
        """From a JPEG file to a ranked graph."""
        mapper = SceneGraphMapper(models.cfg, is_train=False)
        found: list[int] = []

        def predict(model: Any) -> None:
            item = mapper({"file_name": str(path)})
            del item["instances"]
            found.append(len(graph_from_instances(model.eval()([item])[0]["instances"]).boxes))

        with tempfile.TemporaryDirectory() as folder, _proposing(models.ours):
            path = Path(folder, "photograph.jpg")
            Image.fromarray(np.random.randint(256, size=(24, 32, 3), dtype=np.uint8)).resize((1024, 768)).save(path)
            figures = compare_time(lambda: predict(models.ours), lambda: predict(models.plain), self.repeats)
        return figures | {"boxes": min(found)}

    def _evaluate(self, boxes: int) -> Figures:
        truths, predictions = zip(*(_scored_image(boxes) for _ in range(100)), strict=True)
        seen = np.concatenate([truth.triples() for truth in truths[::2]])
        seen_set = set(map(tuple, seen.tolist()))

        def ours() -> dict[str, float]:
            scorer = Scorer(truths, VOCABULARY, seen)
            for image, prediction in enumerate(predictions):
                scorer.add(image, prediction)
            return scorer.metrics()

        found, expected = ours(), baseline.recalls(truths, predictions, seen_set)
        figures = compare_time(ours, lambda: baseline.recalls(truths, predictions, seen_set), self.repeats)
        return figures | {"max_difference": max(abs(found[name] - value) for name, value in expected.items())}


def main() -> None:
    cases = [name for name in vars(Benchmark) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--boxes", type=int, default=50, help="nodes in each graph; memory is measured at twice this")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("--device cuda: PyTorch finds no GPU")
    benchmark, results = Benchmark(arguments.device, arguments.boxes, arguments.repeats), {}
    for case in arguments.cases:
        torch.manual_seed(0)
        np.random.seed(0)
        results[case] = getattr(benchmark, case)()
        print(f"{case}: {results[case]['speedup']:.2f}×", file=sys.stderr)
    table = tabulate([{"case": case} | figures for case, figures in results.items()], headers="keys", floatfmt=".3g")
    print(json.dumps(results) if arguments.json else table)


if __name__ == "__main__":
    main()
