"""Every config key that sgg_d2 adds to detectron2's."""

import inspect

import torch
from detectron2.config import CfgNode

from .errors import InputError
from .structures import Vocabulary
from .structures.view import View

#: As INPUT.MIN_SIZE_TRAIN, MIN_SIZE_TEST or the one anchor size: training chooses it from the sizes of the boxes.
#: As TEST.SHOW_THRESHOLD, it is chosen on the held-out photographs.
FROM_DATA = -1


def add_sgg_config(cfg: CfgNode) -> None:
    """Add sgg_d2's keys to a config from `detectron2.config.get_cfg()`."""
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    _add_backbone_keys(cfg)
    _add_detr_keys(cfg)
    _add_relation_branch_keys(cfg)
    _add_head_keys(cfg.MODEL.SCENE_GRAPH)
    _add_data_keys(cfg)
    _add_solver_keys(cfg)
    _add_test_keys(cfg)
    # Stored configs of 0.1.0 hold it.
    if not cfg.key_is_deprecated("SOLVER.AVERAGE_LAST"):
        cfg.register_deprecated_key("SOLVER.AVERAGE_LAST")


def uses_hub_detector(cfg: CfgNode) -> bool:
    return cfg.MODEL.SCENE_GRAPH.DETECTOR not in ("rcnn", "none")


def tunes_detector(cfg: CfgNode) -> bool:
    return uses_hub_detector(cfg) and cfg.MODEL.DETR.TUNE


def rescores_detections(cfg: CfgNode) -> bool:
    return cfg.MODEL.SCENE_GRAPH.RESCORE_DETECTIONS and cfg.MODEL.SCENE_GRAPH.DETECTOR != "none"


def keys_from_data(cfg: CfgNode) -> list[str]:
    """The keys that still hold FROM_DATA."""
    values = {"INPUT.MIN_SIZE_TRAIN": cfg.INPUT.MIN_SIZE_TRAIN, "INPUT.MIN_SIZE_TEST": [cfg.INPUT.MIN_SIZE_TEST]}
    if cfg.MODEL.SCENE_GRAPH.DETECTOR == "rcnn":
        values["MODEL.ANCHOR_GENERATOR.SIZES"] = cfg.MODEL.ANCHOR_GENERATOR.SIZES[0]
    return [key for key, value in values.items() if FROM_DATA in value]


def require_chosen_sizes(cfg: CfgNode) -> None:
    if keys := keys_from_data(cfg):
        raise InputError(
            f"{keys[0]} is {FROM_DATA}, which only sgg_d2's Trainer replaces: give a size, or use the config.yaml of "
            "a training output folder"
        )


def reads_pixels(cfg: CfgNode, *, is_train: bool) -> bool:
    """Whether the model needs a data set's image files, or only its annotations."""
    return bool(cfg.MODEL.BACKBONE.NAME) or (not is_train and uses_hub_detector(cfg) and "sgdet" in cfg.TEST.TASKS)


def get_vocabulary(cfg: CfgNode) -> Vocabulary:
    node = cfg.MODEL.SCENE_GRAPH
    return Vocabulary(tuple(node.OBJECT_CLASSES), tuple(node.PREDICATE_CLASSES))


def get_view(cfg: CfgNode) -> View:
    test = cfg.TEST
    threshold = View.threshold if test.SHOW_THRESHOLD == FROM_DATA else test.SHOW_THRESHOLD
    same_way, other_way = (tuple((a, b) for a, b in pairs) for pairs in (test.TOGETHER, test.TOGETHER_REVERSED))
    return View(test.SHOW_TOP_K, threshold, same_way, other_way)


def set_vocabulary(cfg: CfgNode, vocabulary: Vocabulary) -> None:
    cfg.MODEL.SCENE_GRAPH.OBJECT_CLASSES = list(vocabulary.objects)
    cfg.MODEL.SCENE_GRAPH.PREDICATE_CLASSES = list(vocabulary.predicates)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)


def _add_backbone_keys(cfg: CfgNode) -> None:
    # Read when MODEL.BACKBONE.NAME is "TimmBackbone". The name "" builds a model that reads no pixels.
    timm = cfg.MODEL.TIMM = CfgNode()
    timm.NAME = "resnet18.a1_in1k"
    # Download the weights that NAME stands for. MODEL.WEIGHTS, if set, is loaded over them.
    timm.PRETRAINED = True
    # Whether they may be fetched if they are not cached. A stored config is always read with False.
    timm.DOWNLOAD = True
    # timm's `out_indices`. Stage 3 is the feature "stage3" in IN_FEATURES.
    timm.STAGES = [4]
    # Resize the backbone's input so that its last stage has this stride, as beside a detector that needs a larger
    # image than it does. 0 keeps the backbone's own.
    timm.STRIDE = 0
    timm.FROZEN = True
    # Run a frozen backbone's wide 3×3 convolutions by Winograd's algorithm, which is about twice as fast on a CPU.
    timm.WINOGRAD = True

    # Read when MODEL.ROI_BOX_HEAD.NAME is "DropoutFCHead".
    cfg.MODEL.ROI_BOX_HEAD.DROPOUT = 0.3

    # A frozen backbone's features are kept from one epoch to the next, up to this size. 0 keeps none.
    cfg.MODEL.FEATURE_CACHE = CfgNode()
    cfg.MODEL.FEATURE_CACHE.GIGABYTES = 2.0
    # A folder in which to keep them, so that later runs share them. "" keeps them in memory.
    cfg.MODEL.FEATURE_CACHE.DIR = ""
    # Keep them in fp16, so that twice as many fit.
    cfg.MODEL.FEATURE_CACHE.HALF = False

    # Read when MODEL.META_ARCHITECTURE is "BYOL".
    byol = cfg.MODEL.BYOL = CfgNode()
    byol.CROP_SIZE = 224
    byol.HIDDEN_DIM = 4096
    byol.PROJECTION_DIM = 256
    # How much of itself the target network keeps at the first step. It rises to 1 on a cosine.
    byol.MOMENTUM = 0.996


def _add_detr_keys(cfg: CfgNode) -> None:
    # Read when MODEL.SCENE_GRAPH.DETECTOR names a Hugging Face detector.
    detr = cfg.MODEL.DETR = CfgNode()
    # Fine-tune its decoder to the training classes, and save all of it with the model. It must be a DETR.
    detr.TUNE = False
    # Also predict a box from each cell of the backbone's map, by layers this wide, for small things and for classes
    # unlike the pretrained ones. The two kinds of box repeat each other: use SCENE_GRAPH.RESCORE_DETECTIONS.
    detr.CELL_DIM = 0
    # Keep the pretrained decoder as it is for the classes that it knows, by name or alias. The parts that train then
    # learn only the others.
    detr.KEEP_KNOWN = False
    # Fine-tune only the decoder's first layers, and drop the rest. 0 is all of them.
    detr.TUNED_LAYERS = 0
    # A safetensors file of the parts that were fine-tuned, loaded as the model is built. "sgg_d2://" is the package.
    # sgg_d2's commands use any detector but the one that they were tuned from as it is.
    detr.WEIGHTS = ""
    # Start from its weights. MODEL.WEIGHTS, if set, is loaded over them.
    detr.PRETRAINED = True
    # Its layers and sizes as JSON. Training fills it, so that a model folder needs nothing from the hub.
    detr.ARCHITECTURE = ""


def _add_relation_branch_keys(cfg: CfgNode) -> None:
    graph = cfg.MODEL.SCENE_GRAPH = CfgNode()
    # The vocabulary. Training fills it from the data, and sets MODEL.ROI_HEADS.NUM_CLASSES to match.
    graph.OBJECT_CLASSES = []
    graph.PREDICATE_CLASSES = []
    # Allow training to start from weights made for other classes. The rows of shared classes are copied by name.
    graph.NEW_VOCABULARY = False
    # For a detectron2 detector in MODEL.WEIGHTS, which holds no names: a registered data set with its classes, such as
    # "coco_2017_train". The rows of shared classes are then copied by name.
    graph.WEIGHTS_CLASSES = ""
    # Groups of names for one class, such as [[human, person]]. A name that a model lacks stands for one that it has.
    graph.ALIASES = []

    # The nodes that the relation head trains on:
    #   "proposals"   RPN proposals. The head labels them and refines their boxes; there is no box head.
    #   "detections"  the box head's detections, with the true boxes added.
    #   "given"       the true boxes. A detector, if there is one, trains alongside and serves SGDet.
    graph.NODES = "given"
    # "rcnn" is an RPN and, unless NODES is "proposals", a box head. With "none", boxes must be given.
    # Anything else is a Hugging Face object detector, by name or folder, whose boxes enter as given ones.
    graph.DETECTOR = "rcnn"
    # A safetensors file of the relation branch alone, loaded as the model is built. "sgg_d2://" is the package.
    graph.RELATION_WEIGHTS = ""
    # Keep everything but the relation branch as MODEL.WEIGHTS has it.
    graph.FREEZE_DETECTOR = False
    # Embed the nodes with the detector's box head itself, and not with a copy that trains apart.
    graph.SHARE_BOX_HEAD = False
    # Proposals or detections become nodes after NMS across classes, so that one region is one node.
    # 1.0 leaves a box head's detections to its own NMS within each class.
    graph.NODE_NMS_THRESH = 0.5
    # Of the detections that come from one proposal, only the best is a node, as in Neural Motifs.
    graph.ONE_LABEL_PER_BOX = False
    graph.NODES_PER_IMAGE = 50
    # SceneGraphRCNN also returns the detections that are no nodes, as GeneralizedRCNN always does.
    graph.KEEP_ALL_DETECTIONS = False
    # In SGDet, relate only boxes that overlap, as Neural Motifs does. An image with none keeps all its pairs.
    graph.REQUIRE_OVERLAP = False
    # Train only on such pairs too, related or not.
    graph.REQUIRE_OVERLAP_TRAIN = False
    # At each step, train a pair on one of its predicates, drawn at random, and not on all of them.
    graph.ONE_PREDICATE_PER_PAIR = False
    # Learn from the detector's own boxes which of them are duplicates or false, and score them again.
    graph.RESCORE_DETECTIONS = False
    # Let the relation head's labels replace the detector's.
    graph.RELABEL_DETECTIONS = False

    # Also pair each node with itself, for predicates such as NYU's "supported by a hidden object".
    graph.SELF_RELATIONS = False
    # Pairs of an image that take part in the loss, and the greatest share of them that is annotated.
    graph.PAIRS_PER_IMAGE = 256
    graph.POSITIVE_FRACTION = 0.25
    # Unannotated pairs are added, with no loss, until a training graph has this many edges.
    graph.CONTEXT_PAIRS_PER_IMAGE = 0
    # A small scorer trains beside the head, and then only its best PAIRS of an image are pooled and related, or four
    # for each object if that is more. An image with no more than ABOVE_OBJECTS objects keeps every pair.
    graph.PAIR_PROPOSAL = CfgNode()
    graph.PAIR_PROPOSAL.ENABLED = False
    graph.PAIR_PROPOSAL.PAIRS = 256
    graph.PAIR_PROPOSAL.ABOVE_OBJECTS = 0
    # Above 0, inverse and symmetric predicates are found in the data. Where the reverse of such a relation has no
    # annotation, it is taught with this weight, and not as unrelated.
    graph.INVERSE_WEIGHT = 0.0
    # The share of training images whose labels are shown to a head that reads labels. One model then
    # serves PredCls, which gives the labels, and the tasks that don't.
    graph.KNOWN_LABEL_RATE = 0.5
    # Add log P(predicate | subject class, object class), counted in training, to any head's logits.
    graph.FREQUENCY_BIAS = False
    # At test time, favour rare predicates by dividing each by its training frequency to this power.
    graph.LOGIT_ADJUSTMENT = 0.0
    # In training, weigh each predicate's loss in the same way.
    graph.REWEIGHTING = 0.0
    # At test time, subtract this share of the logits that a pair would have with nothing known of its two objects.
    graph.TOTAL_DIRECT_EFFECT = 0.0
    # Predictions also hold each object's and each pair's final features.
    graph.OUTPUT_FEATURES = False


def _add_head_keys(graph: CfgNode) -> None:
    from .modeling import RELATION_HEAD_REGISTRY  # The models import this module.

    # A name in RELATION_HEAD_REGISTRY.
    graph.HEAD = "IMPHead"
    # A module name or .py file that registers HEAD, for heads of your own.
    graph.HEAD_MODULE = ""
    # That head's options: `WIDTH: 64` here reaches its constructor as `width=64`.
    graph.HEAD_OPTIONS = CfgNode(new_allowed=True)

    # IMP, SCHEMATA and the others: each head's constructor has its options' defaults and describes them.
    for _, head in RELATION_HEAD_REGISTRY:
        if head.config_node not in graph:
            options = inspect.signature(head).parameters.values()
            graph[head.config_node] = CfgNode(
                {option.name.upper(): option.default for option in options if option.default is not option.empty}
            )


def _add_data_keys(cfg: CfgNode) -> None:
    # Triples files, and annotation files whose photographs are not read, to mix into training.
    # Their names are matched to the vocabulary of DATASETS.TRAIN. For a head that reads names, they add to it.
    cfg.DATASETS.IMAGE_FREE = ()

    # The folder of the images of DATASETS.TRAIN and TEST, if their annotations don't say.
    cfg.DATASETS.IMAGE_ROOT = ""

    # Keep this share of the training photographs, up to 300, out of training, and calibrate the scores on them.
    cfg.DATASETS.HELD_OUT = 0.0

    low_label = cfg.DATASETS.LOW_LABEL = CfgNode()
    # Train on this seeded share of the images in DATASETS.TRAIN, or on those that SPLIT_FILE lists.
    low_label.FRACTION = 1.0
    low_label.SEED = 0
    low_label.SPLIT_FILE = ""
    # What the other images' annotations become: "triples", "graphs" (boxes kept) or "none".
    low_label.WITHHELD = "triples"

    # Words that trade places in class names when an image is mirrored. An image with any other class that keeps to
    # one side in the training data is never mirrored.
    cfg.INPUT.SIDE_WORDS = [
        ["left", "right"],
        ["links", "rechts"],
        ["gauche", "droite"],
        ["izquierda", "derecha"],
        ["izquierdo", "derecho"],
        ["sinistra", "destra"],
        ["esquerda", "direita"],
        ["слева", "справа"],
        ["左", "右"],
    ]


def _add_solver_keys(cfg: CfgNode) -> None:
    # "SGD" or "AdamW".
    cfg.SOLVER.OPTIMIZER = "SGD"
    # With MAX_ITER 0, the schedule is this many passes over the training data, and MIN_ITER at least.
    cfg.SOLVER.EPOCHS = 0.0
    cfg.SOLVER.MIN_ITER = 1
    # Image-free graphs, and subject-object class pairs from triples, added to each step's images.
    # A graph weighs as much as an image. 0 takes as many as make an epoch one pass over both, up to 8 an image.
    cfg.SOLVER.GRAPHS_PER_BATCH = 0
    cfg.SOLVER.TRIPLES_PER_BATCH = 64
    # Clip the norm of all gradients together, as both papers do. 0 turns it off.
    cfg.SOLVER.MAX_GRAD_NORM = 0.0
    # Scales the learning rate of the layers that embed pooled boxes (VGG's fc6 and fc7).
    cfg.SOLVER.EMBEDDER_LR_FACTOR = 1.0
    # Scales that of the backbone and the detector, apart from the layers that a fine-tuned DETR gains.
    cfg.SOLVER.DETECTOR_LR_FACTOR = 1.0
    # Also save a checkpoint when the last one is this old. 0 saves by CHECKPOINT_PERIOD alone.
    cfg.SOLVER.CHECKPOINT_MINUTES = 3.0


def _add_test_keys(cfg: CfgNode) -> None:
    # Any of "predcls", "sgcls", "sgdet" and "prior" (PredCls from the two labels alone).
    # A task that the model has no part for, such as SGDet with no detector, is left out.
    cfg.TEST.TASKS = ["predcls", "sgcls", "sgdet"]
    # Also score each refinement step of the head, as "predcls/step1" and so on.
    cfg.TEST.EACH_STEP = False
    # "fp32", "bf16", "fp16", or "auto" for the fastest that the device has in hardware.
    cfg.TEST.PRECISION = "fp32"
    # Predict only these predicates; [] is all that were trained. A head that reads names takes any, and is always
    # evaluated on a test set's own.
    cfg.TEST.PREDICATES = []
    # `sgg-d2 predict` shows at most this many triplets, of at least this score, unless told otherwise.
    cfg.TEST.SHOW_TOP_K = View.top_k
    cfg.TEST.SHOW_THRESHOLD = View.threshold
    # Pairs of predicates that can both be shown for two objects: the same way round, and in opposite directions.
    # Training adds those that it finds in the data.
    cfg.TEST.TOGETHER = []
    cfg.TEST.TOGETHER_REVERSED = []
    # For each task, the slope and intercept that map a triplet's logit. Training fills them; [] changes nothing.
    cfg.TEST.CALIBRATION = CfgNode({"PREDCLS": [], "SGCLS": [], "SGDET": []})
    # A true triplet that is listed twice counts once.
    cfg.TEST.FILTER_REPEATS = False
    # In mean recall, a predicate that the truth never uses counts as 0.
    cfg.TEST.MEAN_OVER_VOCABULARY = False
