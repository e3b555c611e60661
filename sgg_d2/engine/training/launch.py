"""Running a training or evaluation job: in one process, in several started here, or under torchrun."""

import logging
import os
import signal
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.file_io import PathManager
from detectron2.utils.logger import setup_logger

from ...errors import EXPECTED_ERRORS, InputError, Terminated
from ...terminal import EscapeControls, ignore_library_warnings
from ..building import completed, take_trained_vocabulary, with_whole_weights
from ..checkpoint import last_checkpoint, read_checkpoint
from ..configuration import import_head_module
from ..configuration.merging import default_config
from ..configuration.stored import UNTRUSTED, WEIGHTS_FILE
from ..configuration.user_modules import ConfigAdder
from ..evaluation.results import Results, claim_result_files
from ..output_folder import OutputFolder
from .byol import BYOLTrainer
from .resuming import checkpoint_to_resume
from .run_data import RunData
from .trainer import Trainer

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
    add_config: Sequence[ConfigAdder] = ()


def launch(job: Job) -> None:
    if job.machines > 1 and job.dist_url == "auto":
        raise InputError("several machines need --dist-url, such as tcp://first-host:29500")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        ranks = (int(os.environ[name]) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE"))
        _run_in_group(job, "env://", *ranks)
    elif job.processes_per_machine * job.machines > 1:
        _spawn(job)
    else:
        run(job)


def run(job: Job) -> Results:
    """Do the job in this process, and return the last evaluation's figures."""
    # A process that was spawned has imported nothing yet.
    default_config(job.add_config)
    if not job.cfg.MODEL.SCENE_GRAPH.HEAD_MODULE.startswith(UNTRUSTED):
        import_head_module(job.cfg.MODEL.SCENE_GRAPH.HEAD_MODULE)
    cfg = completed(job.cfg)
    last = None if job.eval_only else checkpoint_to_resume(cfg.OUTPUT_DIR, resume=job.resume)
    with ExitStack() as stack:
        if comm.is_main_process():
            claim_result_files(folder := stack.enter_context(OutputFolder(cfg.OUTPUT_DIR)))
            folder.require_no_links()
        # A run that may yet be refused as another one leaves the folder's log alone.
        _log_to(None if last else cfg.OUTPUT_DIR)
        # With the run's first seed, every resumed stretch would begin with the same images.
        done = read_checkpoint(last, mapped=True).get("iteration", 0) + 1 if last else 0
        seed_all_rng(None if cfg.SEED < 0 else (cfg.SEED + comm.get_rank() + done * comm.get_world_size()) % 2**32)
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
        if precision := cfg.get("FLOAT32_PRECISION"):
            torch.set_float32_matmul_precision(precision)
        if job.eval_only:
            return _evaluate(cfg, resume=job.resume)
        trainer = BYOLTrainer(cfg) if cfg.MODEL.META_ARCHITECTURE == "BYOL" else Trainer(cfg)
        trainer.resume_or_load(job.resume)
        if last:
            _log_to(cfg.OUTPUT_DIR)
        trainer.train()
    return trainer.results if isinstance(trainer, Trainer) else {}


def _log_to(folder: str | None) -> None:
    # iopath's telemetry fails with a traceback where its back end is absent.
    PathManager.set_logging(False)
    # An earlier job in this process would otherwise go on receiving every line.
    setup_logger.cache_clear()
    for name in ("detectron2", "fvcore", "sgg_d2"):
        logging.getLogger(name).handlers.clear()
        setup_logger(folder, comm.get_rank(), name=name, abbrev_name=name.replace("detectron2", "d2"))
        for handler in logging.getLogger(name).handlers:
            handler.addFilter(EscapeControls())
    logging.getLogger("detectron2.engine.train_loop").addFilter(_is_unexpected)


def _is_unexpected(record: logging.LogRecord) -> bool:
    """detectron2's loop logs a traceback for any error, also for those that have a clear line of their own."""
    return not (record.exc_info and isinstance(record.exc_info[1], EXPECTED_ERRORS))


def _evaluate(cfg: CfgNode, *, resume: bool) -> Results:
    final = Path(cfg.OUTPUT_DIR, WEIGHTS_FILE)
    cfg.MODEL.WEIGHTS = str(
        (resume and last_checkpoint(cfg.OUTPUT_DIR)) or cfg.MODEL.WEIGHTS or (final if final.exists() else "")
    )
    if not (cfg.MODEL.WEIGHTS or cfg.MODEL.SCENE_GRAPH.RELATION_WEIGHTS):
        raise InputError("--eval-only needs a checkpoint: set MODEL.WEIGHTS")
    if not cfg.DATASETS.TEST:
        raise InputError("--eval-only needs a data set: set DATASETS.TEST")
    take_trained_vocabulary(cfg)
    data = RunData(cfg)
    data.read_test_sets()
    results = Trainer.test(cfg, with_whole_weights(Trainer.build_model(cfg), cfg))
    if comm.is_main_process():
        verify_results(cfg, results)
    return data.results


def _spawn(job: Job) -> None:
    """detectron2 0.6's launcher insists on CUDA, and would not wait for its processes to save when it is stopped."""
    if job.cfg.MODEL.DEVICE != "cpu" and job.processes_per_machine > torch.cuda.device_count():
        raise InputError(f"--num-gpus is {job.processes_per_machine}, but PyTorch finds {torch.cuda.device_count()}")
    with tempfile.TemporaryDirectory() as folder:
        if job.dist_url == "auto":
            job = replace(job, dist_url=Path(folder, "rendezvous").as_uri())
        workers = torch.multiprocessing.spawn(_run_worker, (job,), job.processes_per_machine, join=False)
        try:
            while not workers.join():
                pass
        except KeyboardInterrupt as stop:
            for process in workers.processes:
                if process.is_alive():
                    os.kill(process.pid, signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
            for process in workers.processes:
                process.join()
            raise


def _run_worker(local_rank: int, job: Job) -> None:
    count = job.processes_per_machine
    torch.set_num_threads(max(torch.get_num_threads() // count, 1))
    _run_in_group(job, job.dist_url, local_rank, count, job.machine_rank * count + local_rank, count * job.machines)


def _run_in_group(job: Job, url: str, local_rank: int, local_size: int, rank: int, size: int) -> None:
    ignore_library_warnings()
    on_cpu = job.cfg.MODEL.DEVICE == "cpu"
    if not on_cpu:
        torch.cuda.set_device(local_rank)
    dist.init_process_group("gloo" if on_cpu else "nccl", url, world_size=size, rank=rank)
    # What detectron2's launcher sets, so that `comm.get_local_rank` works.
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(local_size)
    run(job)
    comm.synchronize()
    dist.destroy_process_group()
