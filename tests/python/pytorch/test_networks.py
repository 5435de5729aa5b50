"""Published networks, unedited, on small inputs."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import cuboid
from cuboid.torch import torch2trt

sys.path.append(str(Path(__file__).resolve().parents[3] / "bench"))
CLIP, SCAN = (1, 3, 16, 64, 64), (1, 1, 32, 32, 32)


def video(name):
    return lambda: pytest.importorskip("torchvision").models.get_model(name, weights=None)


def medical(name, **settings):
    return lambda: getattr(pytest.importorskip("monai.networks.nets"), name)(
        spatial_dims=3, in_channels=1, out_channels=3, **settings
    )


NETWORKS = {
    "r3d_18": (video("r3d_18"), CLIP),
    "mc3_18": (video("mc3_18"), CLIP),
    "r2plus1d_18": (video("r2plus1d_18"), CLIP),
    "s3d": (video("s3d"), (1, 3, 16, 224, 224)),
    "swin3d_t": (video("swin3d_t"), CLIP),
    "UNet": (medical("UNet", channels=(8, 16, 32), strides=(2, 2), num_res_units=2), SCAN),
    "DynUNet": (
        medical("DynUNet", kernel_size=[3] * 3, strides=[1, 2, 2], upsample_kernel_size=[2, 2]),
        SCAN,
    ),
    "SegResNet": (medical("SegResNet"), SCAN),
    "SwinUNETR": (medical("SwinUNETR", feature_size=12), (1, 1, 32, 32, 64)),
}


def prepared(make, shape):
    """With statistics of real activations: at their defaults, the input's trace dies out."""
    torch.manual_seed(0)
    module = make()
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm3d)]
    for layer in norms:
        layer.momentum = 1.0
    if norms:
        with torch.no_grad():
            module.train()(torch.randn(shape))
    return module.eval()


def assert_matches(got, wanted):
    assert got.shape == wanted.shape
    assert (got - wanted).abs().max() <= 1e-3 * wanted.abs().max()


@pytest.mark.parametrize("name", NETWORKS)
def test_it_becomes_one_engine_through_the_exporter(name, caplog):
    module, shape = prepared(*NETWORKS[name]), NETWORKS[name][1]
    with caplog.at_level("INFO", "cuboid"):
        fast = cuboid.torch.compile(module, torch.randn(shape))
    assert "does not serve" not in caplog.text
    x = torch.randn(shape) + 0.3
    with torch.no_grad():
        assert_matches(fast(x), module(x))


@pytest.mark.parametrize("name", ["r3d_18", "DynUNet"])
def test_the_backend_leaves_nothing_to_pytorch(name, operators_of):
    module, x = prepared(*NETWORKS[name]), torch.randn(NETWORKS[name][1])
    fast = torch.compile(module, backend="cuboid")
    with torch.no_grad():
        assert_matches(fast(x), module(x))
        ran = operators_of(lambda: fast(x))
    assert [op for op in ran if any(part in op for part in ("conv", "norm", "relu", "add"))] == []


def test_torch2trt_takes_an_i3d_that_returns_a_dict():
    import networks

    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = networks.i3d()

        def forward(self, x):
            return {"logits": self.net(x)}

    net = prepared(Named, CLIP)
    fast = torch2trt(net, [torch.randn(CLIP)], max_batch_size=64)
    for batch in (1, 3):
        x = torch.randn(batch, *CLIP[1:])
        with torch.no_grad():
            assert_matches(fast(x)["logits"], net(x)["logits"])
