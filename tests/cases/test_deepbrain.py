"""A published TensorFlow 1 graph, frozen with its data pipeline and with dropout switched on."""

import nibabel
import numpy as np


def check_probabilities(real, cuboid, device):
    folder = real / "deepbrain-pb"
    scan = np.asarray(nibabel.load(real / "t1-head" / "t1_crop.nii.gz").dataobj, np.float32)
    halved = scan.reshape(128, 2, 128, 2, 128, 2).mean((1, 3, 5))
    np.savez(cuboid.folder / "in.npz", img=(halved / halved.max())[None, ..., None])
    model = [folder / "graph_v2.pb", "--cut", "img", "--outputs", "prob", "--device", device]
    done = cuboid("run", *model, "--inputs", "in.npz", "-o", "out.npz")
    assert 'the training flag "training" is set to false' in done.stderr
    found = np.load(cuboid.folder / "out.npz")["prob"][0, ::4, ::4, ::4, 0]
    np.testing.assert_allclose(found, np.load(folder / "prob_every4.npy"), rtol=0, atol=1e-4)


def test_cpu(real, cuboid):
    check_probabilities(real, cuboid, "cpu")


def test_gpu(gpu, real, cuboid):
    check_probabilities(real, cuboid, "cuda")
