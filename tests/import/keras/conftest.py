import subprocess
import sys
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The cases that make_models.py wrote, in a folder for each archive."""
    root = tmp_path_factory.mktemp("models")
    for path in Path(__file__).parent.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                target = root / path.name.removesuffix(".tar.xz") / member.name
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(archive.extractfile(member).read())
    return root


@pytest.fixture
def run_cases(build, cases):
    def run(folder, *flags):
        command = [sys.executable, cases / "run_cases.py", build / "bin" / "cuboid"]
        done = subprocess.run([*command, "--cases", folder, *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run
