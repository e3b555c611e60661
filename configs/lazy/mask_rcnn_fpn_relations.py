"""detectron2's Mask R-CNN with an IMP branch, for its tools/lazyconfig_train_net.py.

Copy this file and change the block below to your data.
"""

import detectron2.data.transforms as T
from detectron2 import model_zoo
from detectron2.config import LazyCall as L
from detectron2.data import DatasetCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation import COCOEvaluator, DatasetEvaluators

from sgg_d2 import Vocabulary
from sgg_d2.data import SceneGraphMapper, load_dataset
from sgg_d2.evaluation import SceneGraphEvaluator
from sgg_d2.modeling import HeadSpec, PairSampler, RegionFeatures, RelationBranch, SceneGraphROIHeads
from sgg_d2.modeling.relations.heads import IMPHead

for split in ("train", "test"):
    if f"my_{split}" not in DatasetCatalog:
        register_coco_instances(f"my_{split}", {}, f"data/{split}/annotations.json", f"data/{split}")

_names = load_dataset("my_train").vocabulary
_vocabulary = L(Vocabulary)(objects=list(_names.objects), predicates=list(_names.predicates))

model = model_zoo.get_config("common/models/mask_rcnn_fpn.py").model
model.roi_heads._target_ = SceneGraphROIHeads
model.roi_heads.num_classes = len(_names.objects)
model.roi_heads.relation_branch = L(RelationBranch)(
    vocabulary=_vocabulary,
    head=L(IMPHead)(
        spec=L(HeadSpec)(num_classes=len(_names.objects), num_predicates=len(_names.predicates), feature_dim=1024),
        geometry=True,
    ),
    # A pooler and a box head like the detector's, whose weights they start from.
    regions=L(RegionFeatures)(
        in_features=model.roi_heads.box_in_features,
        pooler=model.roi_heads.box_pooler,
        embedder=model.roi_heads.box_head,
    ),
    sampler=L(PairSampler)(pairs_per_image=256),
)

dataloader = model_zoo.get_config("common/data/coco.py").dataloader
dataloader.train.dataset.names = "my_train"
dataloader.train.mapper = L(SceneGraphMapper)(
    is_train=True,
    augmentations=[L(T.ResizeShortestEdge)(short_edge_length=800, max_size=1333), L(T.RandomFlip)()],
    image_format="BGR",
    use_instance_mask=True,
    vocabulary=_vocabulary,
    datasets="${..dataset.names}",
)
dataloader.test.dataset.names = "my_test"
dataloader.evaluator = L(DatasetEvaluators)(
    evaluators=[L(COCOEvaluator)(dataset_name="my_test"), L(SceneGraphEvaluator)(truths="my_test")]
)

optimizer = model_zoo.get_config("common/optim.py").SGD
lr_multiplier = model_zoo.get_config("common/coco_schedule.py").lr_multiplier_1x
train = model_zoo.get_config("common/train.py").train
train.init_checkpoint = model_zoo.get_checkpoint_url("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x.yaml")
