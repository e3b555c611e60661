"""Image models must learn relations that only the pixels tell, from every source of nodes."""

import json
from pathlib import Path

import pytest
from helpers import GRAPH

from sgg_d2.data.shapes import write_scenes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    return {
        "DATASETS.TRAIN": write_scenes(folder / "train", 200, seed=0),
        "DATASETS.TEST": write_scenes(folder / "test", 20, seed=1),
    }


@pytest.mark.parametrize("nodes", ["given", "detections", "proposals"])
def test_imp_learns_objects_and_relations(cli, train_command, data, nodes):
    settings = {
        f"{GRAPH}.NODES": nodes,
        f"{GRAPH}.IMP.WIDTH": 48,
        # As in the paper: few edges a node in training, and every pair at test time.
        f"{GRAPH}.PAIRS_PER_IMAGE": 48,
        f"{GRAPH}.CONTEXT_PAIRS_PER_IMAGE": 64,
        f"{GRAPH}.NODES_PER_IMAGE": 16,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 64,
        "MODEL.RPN.CONV_DIMS": [32],
        "SOLVER.BASE_LR": 0.005,
        "SOLVER.MAX_ITER": 300,
    }
    assert cli(*train_command("m", **data, **settings)).status == 0
    (results,) = json.loads(Path("m/results.json").read_text()).values()
    recalls = {task: metrics["R@50"] for task, metrics in results.items()}
    # The frequency baseline's PredCls is 38, and a model with one label for every box has an SGCls near 0.
    assert (recalls["predcls"] > 70, recalls["sgcls"] > 50, recalls["sgdet"] > 20) == (True, True, True), recalls
