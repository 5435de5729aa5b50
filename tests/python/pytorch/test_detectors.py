"""Networks with their detection heads, as one engine each."""

import pytest
import torch
from torch import nn

import cuboid


def stage(inputs, outputs, frames):
    conv = nn.Conv3d(inputs, outputs, (frames, 3, 3), (1, 2, 2), (frames // 2, 1, 1))
    return nn.Sequential(conv, nn.BatchNorm3d(outputs), nn.ReLU())


class Actions(nn.Module):
    """Two pathways with a lateral connection, and the head with which SlowFast labels people."""

    def __init__(self):
        super().__init__()
        self.slow = nn.ModuleList([stage(3, 16, 1), stage(24, 32, 3)])
        self.fast = nn.ModuleList([stage(3, 4, 5), stage(4, 8, 3)])
        self.lateral = nn.Conv3d(4, 8, (5, 1, 1), (4, 1, 1), (2, 0, 0))
        self.align = pytest.importorskip("torchvision.ops").RoIAlign(7, 0.25, 0, aligned=True)
        self.classes = nn.Linear(40, 5)

    def forward(self, clip, boxes):
        slow, fast = self.slow[0](clip[:, :, ::4]), self.fast[0](clip)
        slow, fast = self.slow[1](torch.cat([slow, self.lateral(fast)], 1)), self.fast[1](fast)
        features = torch.cat([slow.mean(2), fast.mean(2)], 1)
        return self.classes(self.align(features, boxes).amax((2, 3))).sigmoid()


class Lesions(nn.Module):
    """MONAI's RetinaNet, with the decoding and the choice of boxes that its detector makes."""

    def __init__(self, scan):
        super().__init__()
        pytest.importorskip("monai")
        from monai.apps.detection.networks import retinanet_detector, retinanet_network
        from monai.apps.detection.utils.anchor_utils import AnchorGeneratorWithAnchorShape
        from monai.networks.nets import ResNet

        backbone = ResNet("basic", [1] * 4, [8] * 4, n_input_channels=1, conv1_t_size=3)
        features = retinanet_network.resnet_fpn_feature_extractor(backbone, 3, False, [1])
        features.fpn = type(features.fpn)(3, [8], 8, features.fpn.extra_blocks)
        features.out_channels = 8
        self.net = retinanet_network.RetinaNet(3, 2, 2, features, size_divisible=4).eval()
        nn.init.normal_(self.net.classification_head.cls_logits.weight, std=0.2)
        anchors = AnchorGeneratorWithAnchorShape([1, 2], [[4, 4, 4], [6, 8, 4]])
        self.detector = retinanet_detector.RetinaNetDetector(self.net, anchors)
        self.register_buffer("anchors", anchors(scan, self.net(scan)["classification"])[0])

    def forward(self, scan):
        heads = {key: self.detector._reshape_maps(maps)[0] for key, maps in self.net(scan).items()}
        boxes = self.detector.box_coder.decode_single(heads["box_regression"], self.anchors)
        scores = heads["classification"].sigmoid().flatten()
        places = torch.where(scores > 0.3)[0]
        return boxes[places // 2], scores[places], places % 2


def test_slowfast_with_its_action_head():
    torch.manual_seed(0)
    module, clip = Actions().eval(), torch.randn(2, 3, 8, 32, 40)
    boxes = torch.tensor([[0, 2, 3, 38, 30], [1, -4, 8, 12, 21], [1, 20, 1, 44, 35.0]])
    fast = cuboid.torch.compile(module, (clip, boxes), dynamic={"boxes": [0]})
    with torch.no_grad():
        for some in (boxes, boxes[1:]):
            torch.testing.assert_close(fast(clip, some), module(clip, some))


@pytest.mark.filterwarnings("ignore")
def test_retinanet_with_its_box_decoding(tmp_path):
    torch.manual_seed(0)
    scan = torch.randn(1, 1, 16, 16, 24)
    module = Lesions(scan).eval()
    # Its heads test their results for NaN in Python, which only an export by hand may drop.
    torch.onnx.export(module, (scan,), tmp_path / "net.onnx", dynamo=False)
    fast = cuboid.build(tmp_path / "net.onnx", device="cpu")
    counts = set()
    with torch.no_grad():
        for x in (scan, torch.randn_like(scan)):
            wanted = module(x)
            torch.testing.assert_close(fast(x), wanted, atol=1e-4, rtol=1e-4)
            counts.add(len(wanted[0]))
    assert len(counts) == 2
