"""`sgg-d2 train`, with detectron2's usual flags."""

import argparse
from typing import Any

from .arguments import add_code_arguments, add_image_root_argument, positive_int


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("train", help="train or evaluate a model from a config")
    parser.add_argument("--config-file", required=True, metavar="FILE", help="a YAML file, or a shipped config's name")
    parser.add_argument("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS on DATASETS.TEST")
    parser.add_argument("--resume", action="store_true", help="continue from OUTPUT_DIR's last checkpoint")
    parser.add_argument(
        "--num-gpus", type=positive_int, default=1, help="processes on each machine; CPU ones if it has no GPU"
    )
    parser.add_argument("--num-machines", type=positive_int, default=1)
    parser.add_argument("--machine-rank", type=int, default=0)
    parser.add_argument("--dist-url", default="auto", help="where the processes meet, such as tcp://first-host:29500")
    add_code_arguments(parser)
    add_image_root_argument(parser)
    parser.add_argument("settings", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config settings to change")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ..engine.configuration import load_config
    from ..engine.training.launch import Job, launch

    flags = {"MODEL.SCENE_GRAPH.HEAD_MODULE": arguments.head_module, "DATASETS.IMAGE_ROOT": arguments.image_root}
    settings = [*arguments.settings, *(word for flag in flags.items() if flag[1] for word in flag)]
    launch(
        Job(
            cfg=load_config(arguments.config_file, settings, add_config=arguments.add_config),
            add_config=arguments.add_config,
            eval_only=arguments.eval_only,
            resume=arguments.resume,
            processes_per_machine=arguments.num_gpus,
            machines=arguments.num_machines,
            machine_rank=arguments.machine_rank,
            dist_url=arguments.dist_url,
        )
    )
