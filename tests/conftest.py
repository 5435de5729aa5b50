import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# Tolerances are those of FP32, on any GPU and in PyTorch too. Tests of the default unset this.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"


class Command:
    """The cuboid program, run in a test's own folder."""

    def __init__(self, program, folder):
        self.program, self.folder = program, folder
        self.segment_flags = []

    def __call__(self, *words, status=0, **settings):
        words = list(map(str, words))
        if words[:1] == ["segment"]:
            given = {word.partition("=")[0] for word in words}
            words[1:1] = [flag for flag in self.segment_flags if flag.split("=")[0] not in given]
        done = subprocess.run(
            [self.program, *words],
            cwd=self.folder,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=900,
            **settings,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)

    def refuses(self, *words, saying, status=1, **settings):
        """The command fails, says each of `saying`, and leaves the folder as it was."""
        before = self.contents()
        done = self(*words, status=status, **settings)
        assert [part for part in saying if part not in done.stderr] == [], done.stderr
        assert "internal error" not in done.stderr
        assert done.stdout == ""
        assert self.contents() == before

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("CUBOID_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def cases():
    return ROOT / "tests" / "cases"


@pytest.fixture
def cuboid(build, tmp_path):
    return Command(build / "bin" / "cuboid", tmp_path)


@pytest.fixture
def as_stored(cuboid):
    """For tests of other things: `segment` gives the model a scan as its file holds it."""
    cuboid.segment_flags = ["--axes=kji", "--intensity=none"]


@pytest.fixture(scope="session")
def why_no_gpu(build, cases, tmp_path_factory):
    probe = Command(build / "bin" / "cuboid", tmp_path_factory.mktemp("probe"))
    said = probe("build", cases / "onnx_conv1d" / "model.onnx", "-o", "x", "--no-tune").stderr
    return said.partition("note: using the CPU: ")[2].strip()


@pytest.fixture
def gpu(why_no_gpu):
    if why_no_gpu:
        pytest.skip(f"needs a GPU: {why_no_gpu}")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The flag for each device in turn."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return f"--device={request.param}"


@pytest.fixture(scope="session")
def real():
    """Published models, a scan and a video, which are not ours. CONTRIBUTING.md lists them."""
    given = os.environ.get("CUBOID_REAL_MODELS")
    folder = ROOT / (given or "../shared/real")
    if not folder.is_dir():
        assert not given, f"CUBOID_REAL_MODELS names {folder}, which is no folder"
        pytest.skip("needs the published models, in CUBOID_REAL_MODELS")
    return folder.resolve()
