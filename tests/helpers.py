"""Small models, graphs and files for the tests. Nothing here downloads anything."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from sgg_d2 import InputError, Relations, Vocabulary
from sgg_d2.config import set_vocabulary
from sgg_d2.engine import load_config
from sgg_d2.modeling import hub

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
CASES = ROOT / "tests" / "cases"
REAL_DATA = Path(os.environ.get("SGG_D2_TEST_DATA", ROOT.parent / "shared" / "data"))
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="SGG_D2_TEST_DATA names no folder of real data")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]

VOCABULARY = Vocabulary(("a", "b", "c", "d"), ("on", "left of", "right of"))
GRAPH = "MODEL.SCENE_GRAPH"
TINY = {
    "MODEL.DEVICE": "cpu",
    "MODEL.TIMM.NAME": "test_resnet",
    "MODEL.ROI_BOX_HEAD.FC_DIM": 24,
    "MODEL.RPN.CONV_DIMS": [8],
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0,
    f"{GRAPH}.NODES_PER_IMAGE": 6,
    f"{GRAPH}.IMP.WIDTH": 16,
    f"{GRAPH}.SCHEMATA.WIDTH": 16,
    f"{GRAPH}.SCHEMATA.LAYERS": 1,
    f"{GRAPH}.MOTIFS.WIDTH": 8,
    f"{GRAPH}.TRANSFORMER.WIDTH": 16,
    f"{GRAPH}.VCTREE.WIDTH": 8,
    f"{GRAPH}.PENET.WIDTH": 16,
    f"{GRAPH}.PAIR_MLP.WIDTH": 16,
    f"{GRAPH}.EXPERTS.WIDTH": 16,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 4,
}


def flat(settings):
    """Settings as the KEY VALUE words of a command line."""
    return [str(word) for entry in settings.items() for word in entry]


def tiny_config(graph=None, **settings):
    """`graph` holds keys of MODEL.SCENE_GRAPH."""
    cfg = load_config("demo", flat(TINY | {f"{GRAPH}.{key}": value for key, value in (graph or {}).items()} | settings))
    set_vocabulary(cfg, VOCABULARY)
    return cfg


def tiny_model(graph=None, **settings):
    torch.manual_seed(0)
    return build_model(tiny_config(graph, **settings))


def random_boxes(count, size=(64, 96)):
    limit = torch.tensor(size[::-1])
    corners = torch.rand(count, 2) * (limit - 20)
    return torch.cat([corners, torch.minimum(corners + 8 + 40 * torch.rand(count, 2), limit)], dim=1)


def random_input(count, relations=3, size=(64, 96)):
    subjects = torch.randint(max(count, 1), (relations if count > 1 else 0,))
    pairs = torch.stack([subjects, (subjects + torch.randint_like(subjects, 1, max(count, 2))) % max(count, 1)], dim=1)
    instances = Instances(
        size,
        gt_boxes=Boxes(random_boxes(count, size)),
        gt_classes=torch.randint(4, (count,)),
        gt_relations=Relations(count, pairs, torch.randint(3, (len(pairs),))),
    )
    image = torch.randint(256, (3, *size), dtype=torch.uint8)
    return {"image": image, "instances": instances, "height": 2 * size[0], "width": 2 * size[1]}


def backward(model, inputs):
    with EventStorage():
        losses = model.train()(inputs)
    sum(losses.values()).backward()
    return losses


def coco_content():
    """Two images: a person who rides a horse and wears a hat, and a hat on a horse."""
    return {
        "images": [
            {"id": 1, "file_name": "a.png", "width": 100, "height": 80},
            {"id": 2, "file_name": "b.png", "width": 100, "height": 80},
        ],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "horse"}, {"id": 3, "name": "hat"}],
        "rel_categories": [{"id": 1, "name": "ride"}, {"id": 2, "name": "wear"}, {"id": 3, "name": "on"}],
        "annotations": [
            {"id": 11, "image_id": 1, "category_id": 1, "bbox": [30, 10, 20, 40]},
            {"id": 12, "image_id": 1, "category_id": 2, "bbox": [10, 30, 70, 45]},
            {"id": 13, "image_id": 1, "category_id": 3, "bbox": [34, 4, 12, 8]},
            {"id": 21, "image_id": 2, "category_id": 3, "bbox": [5, 5, 10, 10]},
            {"id": 22, "image_id": 2, "category_id": 2, "bbox": [2, 12, 60, 60]},
        ],
        "rel_annotations": [
            {"id": 1, "image_id": 1, "subject_id": 11, "predicate_id": 1, "object_id": 12},
            {"id": 2, "image_id": 1, "subject_id": 11, "predicate_id": 2, "object_id": 13},
            {"id": 3, "image_id": 2, "subject_id": 21, "predicate_id": 3, "object_id": 22},
        ],
    }


COCO_TRIPLETS = [
    [
        ("person", (30, 10, 50, 50), "ride", "horse", (10, 30, 80, 75)),
        ("person", (30, 10, 50, 50), "wear", "hat", (34, 4, 46, 12)),
    ],
    [("hat", (5, 5, 15, 15), "on", "horse", (2, 12, 62, 72))],
]


def spelt_out(dataset):
    """Each graph's triplets with names and boxes, which no renumbering can change."""
    names, result = dataset.vocabulary, []
    for graph in dataset.graphs:
        ends = [
            (names.objects[label], tuple(np.round(box, 6).tolist()))
            for label, box in zip(graph.classes, graph.boxes, strict=True)
        ]
        rows = zip(graph.pairs, graph.predicates, strict=True)
        result.append(
            sorted((*ends[subject], names.predicates[predicate], *ends[end]) for (subject, end), predicate in rows)
        )
    return result


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    return str(path)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def needs_hub_model(name):
    """Skip the test unless the model can be downloaded."""
    try:
        hub.require_download(name)
    except InputError:
        pytest.skip(f"{name} can't be downloaded")


def python_block(page, number=0):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[number]


def changed_copy(scenes, folder, change):
    """The path of a copy of `scenes`, with its images, whose content `change` has edited."""
    shutil.copytree(scenes.parent, folder)
    content = json.loads(scenes.read_text())
    change(content)
    return write_json(Path(folder, "annotations.json"), content)


def add_shapes(content):
    """A triangle as each object's mask, and its two upper corners as keypoints."""
    for category in content["categories"]:
        category["keypoints"] = ["left_corner", "right_corner"]
    for annotation in content["annotations"]:
        x, y, width, height = annotation["bbox"]
        annotation["segmentation"] = [[x, y, x + width, y, x, y + height]]
        annotation["keypoints"] = [x + 1, y + 1, 2, x + width - 2, y + 1, 2]


def weights_in(folder):
    state = torch.load(Path(folder, "model_final.pth"))["model"]
    return {key: value.to_dense() for key, value in state.items()}


def folder_state(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def assert_refused(run, *words):
    assert (run.status, len(run.err.splitlines())) == (1, 1), run.err
    assert all(word in run.err for word in words), run.err


def save_tiny_text_encoder(folder, words=()):
    """A random BERT of 32 channels that knows `words`, and spells any other."""
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = list("abcdefghijklmnopqrstuvwxyz0123456789")
    tokens = dict.fromkeys(
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *letters, *(f"##{c}" for c in letters)]
    )
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = BertModel(BertConfig(vocab_size=len(tokens), **sizes))
        model.embeddings.word_embeddings.weight.data *= 20
    model.save_pretrained(folder)
    return str(folder)
