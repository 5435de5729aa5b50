import os
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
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
