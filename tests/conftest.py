import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils.logger import setup_logger
from helpers import GRAPH, TINY, add_shapes, changed_copy, flat, save_tiny_text_encoder
from huggingface_hub import constants

from sgg_d2.cli import main
from sgg_d2.data.shapes import write_scenes


def pytest_configure():
    # So that TEST.PRECISION auto is the same arithmetic on every machine. Tests of half precision ask for it.
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    # The hub's HTTP library overflows on a timeout of more than 24 days, which some mirrors ask for.
    if constants.HF_HUB_ETAG_TIMEOUT > 3600:
        constants.HF_HUB_ETAG_TIMEOUT, os.environ["HF_HUB_ETAG_TIMEOUT"] = 3600, "3600"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    torch.manual_seed(0)
    np.random.seed(0)
    monkeypatch.chdir(tmp_path)
    known = set(DatasetCatalog)
    yield
    reset_logging()
    for name in set(DatasetCatalog) - known:
        DatasetCatalog.remove(name)
        MetadataCatalog.pop(name, None)


def reset_logging():
    """Undo `setup_logger`, which a training run in this process has called."""
    setup_logger.cache_clear()
    for name in ("detectron2", "fvcore", "sgg_d2"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate, logger.level = [], True, logging.NOTSET


@dataclass
class Run:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs `sgg-d2` in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        reset_logging()
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), count=5, seed=0)


@pytest.fixture(scope="session")
def shaped_scenes(tmp_path_factory, scenes):
    """`scenes` with masks and keypoints."""
    return Path(changed_copy(scenes, tmp_path_factory.mktemp("shaped") / "scenes", add_shapes))


@pytest.fixture(scope="session")
def train_command(scenes):
    """The arguments that train a tiny model on `scenes` into `output`."""

    def command(output, *flags, **settings):
        data = {"DATASETS.TRAIN": scenes, "DATASETS.TEST": scenes, "OUTPUT_DIR": output}
        return ["train", "--config-file", "demo", *flags, *flat(TINY | data | settings)]

    return command


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory, train_command):
    folder = tmp_path_factory.mktemp("model")
    assert main(train_command(folder, **{"SOLVER.MAX_ITER": 30, "MODEL.SCENE_GRAPH.IMP.LABELS": True})) == 0
    reset_logging()
    return folder


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    return save_tiny_text_encoder(tmp_path_factory.mktemp("encoder"), ["left", "right", "of", "on", "above", "below"])


@pytest.fixture(scope="session")
def names_head(text_encoder):
    """The settings of a small `NamesHead` that needs no download."""
    options = {"TEXT_ENCODER": text_encoder, "TEXT_DIM": 32, "WIDTH": 32}
    return {f"{GRAPH}.HEAD": "NamesHead"} | {f"{GRAPH}.NAMES.{key}": value for key, value in options.items()}
