import subprocess
import sys

import pytest


@pytest.fixture
def run_cases(build, cases):
    def run(*flags):
        command = [sys.executable, cases / "run_cases.py", build / "bin" / "cuboid", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run
