"""Starts the `cuboid` program. It is apart from the package so that it need not import NumPy."""

import ctypes
import os
import signal
import sys

# The wheels of a release hold OpenMP. One that was built from source uses the system's.
NO_OPENMP = "cuboid needs the system's OpenMP library; install it with: sudo apt install libgomp1"


def main() -> None:
    package = os.path.join(os.path.dirname(os.path.dirname(__file__)), "cuboid")
    if not os.path.exists(os.path.join(package, "lib", "cuboid", "libgomp.so.1")):
        try:
            ctypes.CDLL("libgomp.so.1")
        except OSError:
            sys.exit(f"error: {NO_OPENMP}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    os.execv(os.path.join(package, "bin", "cuboid"), ["cuboid", *sys.argv[1:]])
