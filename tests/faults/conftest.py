import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
import models

# The library's own call, in a process that dies, with no clean-up, as a file reaches a size.
KILLED_CALL = """
import resource, signal, sys
from cuboid import _native, _options
command, size, model, output, *options = sys.argv[1:]
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), int(size)))
call = _options.Call(dict(option.split("=") for option in options))
getattr(_native, command)(model.encode(), output.encode(), call)
"""


class Disk:
    """A real, small file system. It is mounted where only a process of the test's own sees it."""

    def __init__(self, holder, place):
        self.holder, self.place = holder, place
        self.path = Path(f"/proc/{holder.pid}/root{place}")

    def remount(self, option):
        print(f"mount -o remount,{option} disk; echo $?", file=self.holder.stdin, flush=True)
        assert self.holder.stdout.readline() == "0\n"

    def fill(self, free_bytes=0):
        facts = os.statvfs(self.path)
        (self.path / "filler").write_bytes(bytes(facts.f_bavail * facts.f_frsize - free_bytes))

    def contents(self):
        return {path: path.is_file() and path.read_bytes() for path in self.path.rglob("*")}


@pytest.fixture
def disk(tmp_path_factory):
    place = tmp_path_factory.mktemp("mount") / "disk"
    place.mkdir()
    script = "mount -t tmpfs -o size=1m tmpfs disk && echo mounted && exec sh"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    with subprocess.Popen(words, cwd=place.parent, text=True, **pipes) as holder:
        if holder.stdout.readline() != "mounted\n":
            pytest.skip(f"needs a mount namespace: {holder.stderr.read()}")
        yield Disk(holder, place)


@pytest.fixture
def killed(build, tmp_path):
    def call(*words):
        return subprocess.run(
            [sys.executable, "-B", "-c", KILLED_CALL, *map(str, words)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(build / "python")},
        ).returncode

    return call


@pytest.fixture
def small_model(tmp_path):
    """With in.npz beside it, whose `a` times `b` is all sixes."""
    np.savez(tmp_path / "in.npz", a=np.full((4, 3), 2, "f4"), b=np.full((4, 3), 3, "f4"))
    return models.sum_and_product(tmp_path)


@pytest.fixture
def driver(build, monkeypatch):
    """Puts a stand-in in the place of NVIDIA's driver."""

    def install(name="faulty_driver", **faults):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(build / "tests" / "faults" / name))
        for fault, value in faults.items():
            monkeypatch.setenv(f"FAULTY_{fault.upper()}", str(value))

    return install
