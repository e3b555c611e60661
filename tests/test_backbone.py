import pytest
import timm
import torch
from detectron2.layers import ShapeSpec
from helpers import backward, random_input, tiny_model

from sgg_d2.modeling import TimmFCHead
from sgg_d2.modeling.backbone.winograd import use_winograd

FROZEN = {"MODEL.TIMM.FROZEN": True}


@pytest.mark.parametrize("image_format", ["RGB", "BGR"])
def test_a_timm_model_sees_the_normalisation_it_was_trained_with(image_format):
    model = tiny_model(**FROZEN, **{"INPUT.FORMAT": image_format, "MODEL.PIXEL_STD": [2.0, 3.0, 4.0]}).eval()
    rgb = random_input(0)["image"]
    ours = model.backbone(model.preprocess_image([{"image": rgb if image_format == "RGB" else rgb.flip(0)}]).tensor)
    network = model.backbone.model
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    torch.testing.assert_close(ours["stage2"], network(((rgb / 255 - mean) / std)[None])[0], atol=1e-4, rtol=1e-4)


def test_an_unfrozen_backbone_keeps_its_activations_and_its_statistics():
    images, outputs = torch.randn(2, 3, 64, 64), []
    for frozen in (True, False):
        model = tiny_model(
            **{"MODEL.TIMM.NAME": "regnetx_002", "MODEL.TIMM.FROZEN": frozen, "MODEL.RESNETS.NORM": "FrozenBN"}
        )
        outputs.append(model.train().backbone(images)["stage2"])
    assert outputs[1].requires_grad
    torch.testing.assert_close(*outputs)


def test_vggs_fully_connected_layers_start_as_timms():
    try:
        vgg = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    except OSError:
        pytest.skip("the weights can't be downloaded")
    head = TimmFCHead(ShapeSpec(channels=512, height=7, width=7), name="vgg16.tv_in1k", pretrained=True).eval()
    pooled = torch.rand(2, 512, 7, 7)
    torch.testing.assert_close(head(pooled), vgg.pre_logits(pooled).flatten(1), atol=1e-3, rtol=1e-3)


def count_backbone_runs(model):
    runs = []
    model.backbone.register_forward_hook(lambda *_: runs.append(1))
    return runs


def test_all_tasks_come_from_one_backbone_pass():
    model = tiny_model().eval()
    runs = count_backbone_runs(model)
    assert set(model([random_input(3)])[0]) == {"predcls", "sgcls", "instances"}
    assert len(runs) == 1


@pytest.mark.parametrize("folder", ["", "cache"])
def test_cached_features_are_reused_until_pixels_or_weights_change(folder):
    model, item = tiny_model(**FROZEN, **{"MODEL.FEATURE_CACHE.DIR": folder}), random_input(3)
    runs, losses = count_backbone_runs(model), []
    for _ in range(2):
        torch.manual_seed(0)
        losses.append(backward(model, [item]))
    torch.testing.assert_close(*losses)
    assert len(runs) == 1
    backward(model, [item | {"image": item["image"].flip(2)}])
    assert len(runs) == 2
    model.load_state_dict({key: value * 2 for key, value in model.state_dict().items()})
    backward(model, [item])
    assert len(runs) == 3


def test_a_cache_folder_serves_a_later_run_and_survives_a_damaged_entry(tmp_path):
    item, counts = random_input(3), []
    for damage in (False, False, True):
        for entry in tmp_path.glob("cache/*") if damage else ():
            entry.write_bytes(b"cut short")
        model = tiny_model(**FROZEN, **{"MODEL.FEATURE_CACHE.DIR": "cache"})
        runs = count_backbone_runs(model)
        backward(model, [item])
        counts.append(len(runs))
    assert counts == [1, 0, 1]


def test_the_cache_keeps_to_its_size_limit(tmp_path):
    model = tiny_model(**FROZEN, **{"MODEL.FEATURE_CACHE.DIR": "cache", "MODEL.FEATURE_CACHE.GIGABYTES": 5e-5})
    backward(model, [random_input(2) for _ in range(8)])
    assert 0 < sum(entry.stat().st_size for entry in tmp_path.glob("cache/*")) <= 5e4


@pytest.mark.parametrize("size", [(30, 33), (41, 700)])
def test_winograd_convolution_equals_the_direct_one_and_follows_new_weights(size):
    layer, images = torch.nn.Conv2d(128, 24, 3, padding=1).requires_grad_(False), torch.randn(2, 128, *size)
    use_winograd(layer)
    for _ in range(2):
        ours, direct = layer(images), torch.nn.functional.conv2d(images, layer.weight, layer.bias, padding=1)
        assert 0 < (ours - direct).abs().max() < 1e-4
        layer.load_state_dict(torch.nn.Conv2d(128, 24, 3).state_dict())


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("deit_tiny_patch16_224", 1),
        ("swin_tiny_patch4_window7_224", 1),
        ("eva02_tiny_patch14_224", 1),
        ("mambaout_femto", 1),
    ],
)
def test_timms_other_families_take_any_size_and_give_channels_first(name, stage):
    features = {f"MODEL.{part}.IN_FEATURES": [f"stage{stage}"] for part in ("RPN", "ROI_HEADS")}
    model = tiny_model(**FROZEN, **features, **{"MODEL.TIMM.NAME": name, "MODEL.TIMM.STAGES": [stage]})
    item, shape = random_input(3, size=(70, 150)), model.backbone.output_shape()[f"stage{stage}"]
    (maps,) = model.backbone(model.preprocess_image([item]).tensor).values()
    assert maps.shape[1:] == (
        shape.channels,
        pytest.approx(70 / shape.stride, abs=1),
        pytest.approx(150 / shape.stride, abs=1),
    )
    assert backward(model, [item])["loss_predicate"].isfinite()
    assert len(model.eval()([item])[0]["sgcls"].pred_relations.pairs) == 6


@pytest.mark.parametrize(
    ("gigabytes", "sizes"), [(0, [(64, 96), (64, 80)]), (1e-9, [(64, 96), (64, 80)]), (1, [(64, 96)] * 2)]
)
def test_a_frozen_backbone_runs_a_batch_at_once(gigabytes, sizes):
    model = tiny_model(**FROZEN, **{"MODEL.FEATURE_CACHE.GIGABYTES": gigabytes})
    backward(model, [random_input(2)])
    runs = count_backbone_runs(model)
    backward(model, [random_input(2, size=size) for size in sizes])
    assert len(runs) == 1
