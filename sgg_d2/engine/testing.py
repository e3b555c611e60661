"""Evaluating a model on the data sets in DATASETS.TEST."""

import json
import logging
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm

from ..config import get_vocabulary, reads_pixels
from ..data import GraphDataset, SceneGraphMapper, load_dataset
from ..data.dataset import some_of
from ..errors import InputError
from ..evaluation import SceneGraphEvaluator, format_results
from ..files import read_json, write_text
from ..modeling import SceneGraphRCNN
from .training_data import serialized_records

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, dict[str, float]]]


def load_test_sets(cfg: CfgNode) -> dict[str, GraphDataset]:
    """Each checked test set. Classes that the model lacks are numbered after its own, and stay in the truth."""
    vocabulary = get_vocabulary(cfg)
    datasets = {}
    for name in cfg.DATASETS.TEST:
        dataset = load_dataset(name, with_images=reads_pixels(cfg, is_train=False))
        unknown = dataset.vocabulary - vocabulary
        if len(unknown.predicates) == len(dataset.vocabulary.predicates):
            raise InputError(f"{name} shares no predicate with the model, whose weights are for another vocabulary")
        if unknown:
            names = unknown.objects + unknown.predicates
            logger.warning(f"{name} has {len(names)} classes that the model was not trained on: {some_of(names)}")
        datasets[name] = dataset.with_vocabulary(vocabulary | dataset.vocabulary)
    return datasets


def evaluate_model(
    cfg: CfgNode, model: SceneGraphRCNN, datasets: dict[str, GraphDataset], seen_triples: np.ndarray | None
) -> Results:
    """Score every task on every data set, and write the figures to results.json, with an error report each."""
    from .reporting import write_report  # matplotlib, which `import sgg_d2` need not pay for.

    results = {}
    for name, dataset in datasets.items():
        stage = model.roi_heads.relation_stage
        stage.set_extra_classes((dataset.vocabulary - get_vocabulary(cfg)).objects)
        if model.hub_detector is not None and "sgdet" in model.tasks:
            # All at once, so that every rank numbers them alike.
            stage.class_indices(list(model.hub_detector.class_names.values()))
        loader = build_detection_test_loader(
            serialized_records(dataset.graphs),
            mapper=SceneGraphMapper(cfg, is_train=False),
            num_workers=cfg.DATALOADER.NUM_WORKERS,
        )
        evaluator = SceneGraphEvaluator(dataset.graphs, dataset.vocabulary, seen_triples)
        results[name] = inference_on_dataset(model, loader, evaluator)
        if comm.is_main_process():
            logger.info(f"Results on {name}:\n{format_results(results[name])}")
            _save_results(Path(cfg.OUTPUT_DIR, "results.json"), results)
            for scorer in evaluator.scorers.values():
                scorer.predicted_vocabulary = dataset.vocabulary | stage.vocabulary
            report = Path(cfg.OUTPUT_DIR, "report.html" if len(results) == 1 else f"report-{len(results)}.html")
            write_report(report, name, {task: scorer for task, scorer in evaluator.scorers.items() if "/" not in task})
    return results


def _save_results(path: Path, results: Results) -> None:
    """The newest figures first, then those that earlier evaluations left for other data sets."""
    earlier = read_json(path) if path.exists() else {}
    write_text(path, json.dumps(results | earlier | results, indent=1))
