#!/usr/bin/env python
"""Make the models that configs/starter/ trained the starter model of this checkout."""

import argparse
from pathlib import Path
from typing import Any

import yaml
from prepare_starter_data import EVERYDAY
from safetensors.torch import save_file
from torch import Tensor

from sgg_d2 import Predictor, Vocabulary
from sgg_d2.config import set_vocabulary
from sgg_d2.engine import Trainer, load_config
from sgg_d2.engine.training.fine_tuning import rows_by_name
from sgg_d2.modeling.detr.architecture import build_detr, detr_labels, fingerprint

ROOT = Path(__file__).parents[1]
BRANCH = "roi_heads.relation_branch."


def export(detector: Path, relations: Path) -> None:
    finder, relater = Predictor(detector), Predictor(relations)
    met: Any = relater.model.relation_branch
    met.head.predicates.settle()
    cfg = load_config("base/starter")
    pretrained = build_detr(cfg)
    objects = (*finder.vocabulary.objects, *filter(None, detr_labels(pretrained.config)))
    set_vocabulary(cfg, vocabulary := Vocabulary(objects, relater.vocabulary.predicates) | Vocabulary())
    model = Trainer.build_model(cfg)
    for trained, parts in ((relater, BRANCH), (finder, ("proposal_generator.", f"{BRANCH}rescorer."))):
        weights = {key: value for key, value in trained.model.state_dict().items() if key.startswith(parts)}
        model.load_state_dict(rows_by_name(weights, trained.vocabulary, model, cfg), strict=False)
    # Their photographs were picked for having them, and VRD's never teach that one is absent.
    everyday = [vocabulary.objects.index(name) for name in set(EVERYDAY.values())]
    for layer in model.proposal_generator.to_classes:
        layer[-1].bias.data[everyday] -= 2
    branch: Any = model.relation_branch
    branch.logit_adjustment.load_state_dict(met.logit_adjustment.state_dict())
    # With these names embedded ahead of time, users' default predictions need no text encoder.
    branch.set_extra_classes(())
    # The pair proposer reads no names, so a class that the relations never met takes the row of the nearest name.
    nearest = (branch.head.objects.embeddings @ met.head.objects.embeddings.T).argmax(dim=1)
    branch.proposer.from_label.data = met.proposer.from_label.data[nearest]

    facts = {"detector": cfg.MODEL.SCENE_GRAPH.DETECTOR, "fingerprint": fingerprint(pretrained)}
    save_file(_halved(model.proposal_generator.own_weights()), ROOT / "sgg_d2/starter/detector.safetensors", facts)
    save_file(_halved(branch.state_dict()), ROOT / "sgg_d2/starter/relations.safetensors")
    for path in (ROOT / "sgg_d2/starter").glob("*.safetensors"):
        path.chmod(0o644)
    lists = {"OBJECT_CLASSES": list(vocabulary.objects), "PREDICATE_CLASSES": list(vocabulary.predicates)}
    config = {"_BASE_": "starter.yaml", "MODEL": {"SCENE_GRAPH": lists}}
    (ROOT / "configs/base/starter_classes.yaml").write_text(
        "# Written by tools/export_starter.py: the classes that the detector was taught, then the rest of COCO's.\n"
        + yaml.safe_dump(config, default_flow_style=None, sort_keys=False, width=100)
    )


def _halved(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Matrices in fp16. Vectors are small, and some are counts."""
    return {key: (value.half() if value.dim() > 1 else value).contiguous() for key, value in weights.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detector", type=Path, default=Path("output/starter_detector"))
    parser.add_argument("--relations", type=Path, default=Path("output/starter_relations"))
    export(**vars(parser.parse_args()))
