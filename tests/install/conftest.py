import os
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx.parser
import pydicom
import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def call():
    """Runs a program, with this Python's tools on the PATH, and returns what it printed."""

    def call(*words, status=0, cwd=None, **variables):
        path = os.pathsep.join([os.environ["PATH"], sysconfig.get_path("scripts")])
        env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
        done = subprocess.run(
            list(map(str, words)),
            cwd=cwd,
            env=env | {"PATH": path} | {key: str(value) for key, value in variables.items()},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status == 0 else done.stderr

    return call


@pytest.fixture
def check_dicom(call, build, tmp_path):
    """Checks that an installed command reads JPEG 2000, if this build does."""
    sample = Path(pydicom.__file__).parent / "data" / "test_files" / "MR_small_jp2klossless.dcm"
    graph = '<opset_import: ["" : 17]> m (float[1, 1, 1, 64, 64] x) => (y) { y = Relu(x) }'

    def check(program):
        if not any((build / "lib").glob("libcuboid_gdcm-*.so")):
            return
        onnx.save(onnx.parser.parse_model(graph), tmp_path / "same.onnx")
        flags = "--axes=kji", "--intensity=none", "--scores=labels", "--device=cpu"
        call(program, "segment", "same.onnx", sample, "-o", "l.npy", *flags, cwd=tmp_path)
        right = pydicom.dcmread(sample).pixel_array
        np.testing.assert_array_equal(np.load(tmp_path / "l.npy")[0], right)

    return check


class Case:
    def __init__(self, folder):
        self.model, self.inputs = folder / "model.onnx", folder / "inputs.npz"
        [self.x] = np.load(self.inputs).values()
        [self.y] = np.load(folder / "expected.npz").values()

    def check(self, y):
        np.testing.assert_allclose(y.reshape(self.y.shape), self.y, atol=1e-4)


@pytest.fixture(scope="session")
def case(cases):
    return Case(cases / "onnx_monai_unet")
