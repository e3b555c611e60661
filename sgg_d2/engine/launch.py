"""Running a training or evaluation job: in one process, in several started here, or under torchrun."""

import logging
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import launch as detectron2_launch
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.file_io import PathManager
from detectron2.utils.logger import setup_logger

from ..config import get_vocabulary, set_vocabulary
from ..errors import EXPECTED_ERRORS, InputError
from ..modeling.meta_arch import build_scene_graph_model
from .checkpoint import Checkpointer, checkpoint_vocabulary, last_checkpoint, refuse_to_overwrite
from .configuration import WEIGHTS_FILE, import_head_module
from .testing import Results, evaluate_model, load_test_sets
from .training import BYOLTrainer, Trainer
from .training_data import TrainingData

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """What detectron2's usual flags ask for."""

    cfg: CfgNode
    eval_only: bool = False
    resume: bool = False
    processes_per_machine: int = 1
    machines: int = 1
    machine_rank: int = 0
    dist_url: str = "auto"


def launch(job: Job) -> None:
    if not job.eval_only:
        refuse_to_overwrite(job.cfg.OUTPUT_DIR, resume=job.resume)
    if job.machines > 1 and job.dist_url == "auto":
        raise InputError("several machines need --dist-url, such as tcp://first-host:29500")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        ranks = (int(os.environ[name]) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE"))
        _run_in_group(job, "env://", *ranks)
    elif job.cfg.MODEL.DEVICE == "cpu" and job.processes_per_machine * job.machines > 1:
        # detectron2 0.6's launcher insists on CUDA.
        with tempfile.TemporaryDirectory() as folder:
            if job.dist_url == "auto":
                job = replace(job, dist_url=Path(folder, "rendezvous").as_uri())
            torch.multiprocessing.spawn(_run_cpu_worker, (job,), job.processes_per_machine)
    else:
        detectron2_launch(run, job.processes_per_machine, job.machines, job.machine_rank, job.dist_url, (job,))


def run(job: Job) -> Results:
    """Do the job in this process, and return the last evaluation's figures."""
    cfg = job.cfg
    _log_to(cfg.OUTPUT_DIR)
    seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + comm.get_rank())
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    import_head_module(cfg.MODEL.SCENE_GRAPH.HEAD_MODULE)
    if job.eval_only:
        return _evaluate(cfg.clone(), resume=job.resume)
    if job.resume and (last := last_checkpoint(cfg.OUTPUT_DIR)):
        cfg = cfg.clone()
        cfg.MODEL.WEIGHTS, cfg.MODEL.SCENE_GRAPH.NEW_VOCABULARY = last, False
    trainer = BYOLTrainer(cfg) if cfg.MODEL.META_ARCHITECTURE == "BYOL" else Trainer(cfg)
    trainer.resume_or_load(job.resume)
    trainer.train()
    return trainer.results if isinstance(trainer, Trainer) else {}


def _log_to(folder: str) -> None:
    # iopath's telemetry fails with a traceback where its back end is absent.
    PathManager.set_logging(False)
    # An earlier job in this process would otherwise go on receiving every line.
    setup_logger.cache_clear()
    for name in ("detectron2", "fvcore", "sgg_d2"):
        logging.getLogger(name).handlers.clear()
        setup_logger(folder, comm.get_rank(), name=name, abbrev_name=name.replace("detectron2", "d2"))
    logging.getLogger("detectron2.engine.train_loop").addFilter(_is_unexpected)


def _is_unexpected(record: logging.LogRecord) -> bool:
    """detectron2's loop logs a traceback for any error, also for those that have a clear line of their own."""
    return not (record.exc_info and isinstance(record.exc_info[1], EXPECTED_ERRORS))


def _evaluate(cfg: CfgNode, *, resume: bool) -> Results:
    final = Path(cfg.OUTPUT_DIR, WEIGHTS_FILE)
    weights = (
        (resume and last_checkpoint(cfg.OUTPUT_DIR)) or cfg.MODEL.WEIGHTS or (str(final) if final.exists() else "")
    )
    if not (weights or cfg.MODEL.SCENE_GRAPH.RELATION_WEIGHTS):
        raise InputError("--eval-only needs a checkpoint: set MODEL.WEIGHTS")
    if not cfg.DATASETS.TEST:
        raise InputError("--eval-only needs a data set: set DATASETS.TEST")
    cfg.MODEL.WEIGHTS, cfg.MODEL.TIMM.PRETRAINED, cfg.MODEL.SCENE_GRAPH.NEW_VOCABULARY = weights, False, False
    set_vocabulary(cfg, checkpoint_vocabulary(weights) or get_vocabulary(cfg))
    datasets = load_test_sets(cfg)
    try:
        seen_triples = TrainingData.load(cfg, with_images=False).counted_triples()[0]
    except InputError as error:
        logger.warning(f"Zero-shot recall is left out, since the training data can't be read: {error}")
        seen_triples = None
    model = build_scene_graph_model(cfg)
    if weights:
        Checkpointer(model, vocabulary=get_vocabulary(cfg)).load_whole(weights)
    return evaluate_model(cfg, model, datasets, seen_triples)


def _run_cpu_worker(local_rank: int, job: Job) -> None:
    count = job.processes_per_machine
    torch.set_num_threads(max(torch.get_num_threads() // count, 1))
    _run_in_group(job, job.dist_url, local_rank, count, job.machine_rank * count + local_rank, count * job.machines)


def _run_in_group(job: Job, url: str, local_rank: int, local_size: int, rank: int, size: int) -> None:
    on_cpu = job.cfg.MODEL.DEVICE == "cpu"
    if not on_cpu:
        torch.cuda.set_device(local_rank)
    dist.init_process_group("gloo" if on_cpu else "nccl", url, world_size=size, rank=rank)
    # What detectron2's launcher sets, so that `comm.get_local_rank` works.
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(local_size)
    run(job)
    comm.synchronize()
    dist.destroy_process_group()
