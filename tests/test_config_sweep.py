"""Any value in any key gives a normal run or a one-line refusal. SGG_D2_FULL_SWEEP=1 tries them all."""

import os
import random

import pytest

from sgg_d2.engine.configuration.merging import default_config
from sgg_d2.engine.configuration.yaml_files import flatten

WRONG_TYPES = ["text", "", "None", "True", "1.5", "[]", "[1]", "['a']", "[[1, 'a']]", "{'a': 1}"]
NUMBERS = ["0", "-1", "1", "10000000000000", "1e-30", "1e999"]
# These would be normal runs that never end.
ENDLESS = {(f"SOLVER.{key}", "10000000000000") for key in ("MAX_ITER", "MIN_ITER")}


def values_for(default):
    if isinstance(default, list | tuple):
        shaped = (f"[{', '.join([number] * max(len(default), 1))}]" for number in NUMBERS)
        return [*WRONG_TYPES, "0", *shaped, "[[0]]", "[[]]", str([*default, *default])]
    return WRONG_TYPES + NUMBERS + ["False"]


CASES = [(key, value) for key, default in flatten(default_config()) for value in values_for(default)]
CASES = [case for case in CASES if case not in ENDLESS]


@pytest.mark.parametrize(
    ("key", "value"), CASES if os.environ.get("SGG_D2_FULL_SWEEP") else random.Random(0).sample(CASES, 150)
)
def test_a_value_runs_or_is_refused_in_one_line(cli, train_command, scenes, key, value):
    # The part that reads the key is switched on.
    parts = {
        ".SCHEMATA.": {"MODEL.SCENE_GRAPH.HEAD": "SchemataHead"},
        ".TRANSFORMER.": {"MODEL.SCENE_GRAPH.HEAD": "TransformerHead"},
        ".VCTREE.": {"MODEL.SCENE_GRAPH.HEAD": "VCTreeHead"},
        ".PENET.": {"MODEL.SCENE_GRAPH.HEAD": "PENetHead"},
        ".MOTIFS.": {"MODEL.SCENE_GRAPH.HEAD": "MotifsHead"},
        ".PAIR_MLP.": {"MODEL.SCENE_GRAPH.HEAD": "PairMLPHead"},
        ".EXPERTS.": {"MODEL.SCENE_GRAPH.HEAD": "ExpertsHead"},
        ".CROP.": {"INPUT.CROP.ENABLED": True},
        ".CLIP_GRADIENTS.": {"SOLVER.CLIP_GRADIENTS.ENABLED": True},
        ".PRECISE_BN.": {"TEST.PRECISE_BN.ENABLED": True, "TEST.PRECISE_BN.NUM_ITER": 1},
        ".FEATURE_CACHE.": {"MODEL.TIMM.FROZEN": True},
        ".ROI_BOX_CASCADE_HEAD.": {"MODEL.ROI_HEADS.NAME": "CascadeSceneGraphROIHeads"},
    }
    settings = {"SOLVER.MAX_ITER": 1, "DATASETS.TEST": f"{scenes}[:40%]", "INPUT.MIN_SIZE_TEST": 32}
    for part, switches in parts.items():
        settings |= switches if part in key else {}
    run = cli(*train_command("m", **settings | {key: value}))
    assert "Traceback" not in run.out + run.err
    assert run.status == 0 or (run.status, len(run.err.splitlines())) == (1, 1)
