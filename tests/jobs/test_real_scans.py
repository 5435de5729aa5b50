"""A published model's sliding windows, against what MONAI and nnU-Net gave on a real head."""

import numpy as np
import pytest
from small_networks import load


@pytest.fixture
def meshnet(real, cuboid, device):
    head = load(real / "t1-head" / "t1_crop.nii.gz").T

    def run(part, *flags):
        np.save(cuboid.folder / "part.npy", head[part])
        model = real / "meshnet-keras" / "model30_3class.h5"
        files = ["part.npy", "-o", "l.npy", "--logits=s.npy"]
        cuboid("segment", model, *files, "--axes=kji", "--intensity=divide:255", device, *flags)
        return np.load(cuboid.folder / "l.npy"), np.load(cuboid.folder / "s.npy")[:, ::3, ::3, ::3]

    return run


BLOCK = np.s_[70:180, 70:134, 100:151]


def test_monai(real, meshnet):
    _, logits = meshnet(BLOCK, "--overlap=0.5", "--blend=gaussian")
    expected = np.load(real / "meshnet-keras" / "block_monai_logits_every3.npy")
    np.testing.assert_allclose(logits, expected, atol=1e-3, rtol=0)


def test_nnunet(real, meshnet):
    labels, logits = meshnet(BLOCK, "--rule=nnunet", "--mirror")
    expected = np.load(real / "meshnet-keras" / "block_nnunet_logits_every3.npy")
    np.testing.assert_allclose(logits, expected, atol=1e-3, rtol=0)
    # nnU-Net's float16 sums account for 112.
    assert np.sum(labels != load(real / "meshnet-keras" / "block_nnunet_labels.nii.gz").T) <= 130


def test_the_whole_head(real, meshnet):
    labels, _ = meshnet(np.s_[16:240, 48:212, 47:211], "--blend=gaussian")
    assert np.sum(labels != load(real / "meshnet-keras" / "head_monai_labels.nii.gz").T) <= 34
