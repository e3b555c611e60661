#!/usr/bin/env python
"""Make a model trained with configs/starter_training.yaml the starter model of this checkout."""

import argparse
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import save_file

from sgg_d2 import Predictor
from sgg_d2.modeling.hub import HubDetector

ROOT = Path(__file__).parents[1]


def export(model: Path, detector: str) -> None:
    trained = Predictor(model).model
    branch = trained.relation_branch
    # With the detector's names embedded ahead of time, users' default predictions need no text encoder.
    names = HubDetector(detector, score_threshold=0, input_format="RGB").class_names.values()
    trained.set_extra_classes(list(names), with_detector=False)
    schemata: Any = branch.head.object_schemata
    embeddings = torch.cat([schemata.embeddings, schemata.extra_embeddings])
    weights = branch.state_dict() | {"head.object_schemata.embeddings": embeddings}
    save_file(weights, ROOT / "sgg_d2" / "starter" / "relations.safetensors")

    lists = {"OBJECT_CLASSES": list(branch.vocabulary.objects), "PREDICATE_CLASSES": list(branch.vocabulary.predicates)}
    config = {"_BASE_": "../starter_training.yaml", "MODEL": {"SCENE_GRAPH": lists}}
    (ROOT / "configs" / "base" / "starter_classes.yaml").write_text(
        "# Written by tools/export_starter.py: the training classes, then the detector's other ones.\n"
        + yaml.safe_dump(config, default_flow_style=None, sort_keys=False, width=110)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the training output folder")
    parser.add_argument("--detector", default="facebook/detr-resnet-50")
    export(**vars(parser.parse_args()))
