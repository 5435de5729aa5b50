"""A published TensorFlow 1 graph, frozen with its data pipeline and with dropout switched on."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

REAL = Path(__file__).resolve().parents[3] / "shared" / "real"
DEEPBRAIN = REAL / "deepbrain-pb"

pytestmark = pytest.mark.skipif(not DEEPBRAIN.is_dir(), reason="needs ../shared/real")


def check_probabilities(cuboid, device):
    scan = np.asarray(nibabel.load(REAL / "t1-head" / "t1_crop.nii.gz").dataobj, np.float32)
    halved = scan.reshape(128, 2, 128, 2, 128, 2).mean((1, 3, 5))
    np.savez(cuboid.folder / "in.npz", img=(halved / halved.max())[None, ..., None])
    model = [DEEPBRAIN / "graph_v2.pb", "--cut", "img", "--outputs", "prob", "--device", device]
    done = cuboid("run", *model, "--inputs", "in.npz", "-o", "out.npz")
    assert 'the training flag "training" is set to false' in done.stderr
    found = np.load(cuboid.folder / "out.npz")["prob"][0, ::4, ::4, ::4, 0]
    np.testing.assert_allclose(found, np.load(DEEPBRAIN / "prob_every4.npy"), rtol=0, atol=1e-4)


def test_cpu(cuboid):
    check_probabilities(cuboid, "cpu")


def test_gpu(gpu, cuboid):
    check_probabilities(cuboid, "cuda")
