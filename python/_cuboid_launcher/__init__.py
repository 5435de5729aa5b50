"""Starts the `cuboid` program. It is apart from the package so that it need not import NumPy."""

import ctypes
import os
import signal
import sys

# A wheel holds every other library. A second copy of OpenMP would fight PyTorch's for the cores.
NO_OPENMP = "cuboid needs the system's OpenMP library; install it with: sudo apt install libgomp1"


def main() -> None:
    try:
        ctypes.CDLL("libgomp.so.1")
    except OSError:
        sys.exit(f"error: {NO_OPENMP}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    packages = os.path.dirname(os.path.dirname(__file__))
    os.execv(os.path.join(packages, "cuboid", "bin", "cuboid"), ["cuboid", *sys.argv[1:]])
