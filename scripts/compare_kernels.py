#!/usr/bin/env python3
"""Compares the kernel sources that two builds of cuboid generate, and exits 1 if any differ.

Needs a C compiler, and neither a GPU nor NVRTC. It sees the tactics that are chosen by rule, and
of each kernel the generated part: `git diff src/cuda/kernels` shows the rest.
"""

from __future__ import annotations

import argparse
import difflib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# Stands in for NVRTC, and prints each source in place of compiling it.
RECORDER = r"""
#include <stdio.h>
#include <stdlib.h>
#define SUCCEEDS(name) int name(void) { return 0; }
#define GIVES(name, type, value) int name(void* p, type* out) { *out = value; return 0; }
int nvrtcVersion(int* major, int* minor) { *major = 13; *minor = 0; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int* list) { *list = atoi(getenv("CAPABILITY")); return 0; }
int nvrtcCreateProgram(void* p, const char* source) { return printf("%s\f", source) < 0; }
GIVES(nvrtcGetCUBINSize, size_t, 1) GIVES(nvrtcGetCUBIN, char, 0)
SUCCEEDS(nvrtcDestroyProgram) SUCCEEDS(nvrtcCompileProgram) SUCCEEDS(nvrtcGetProgramLogSize)
SUCCEEDS(nvrtcGetProgramLog) SUCCEEDS(nvrtcGetPTXSize) SUCCEEDS(nvrtcGetPTX)
"""


def sources(cuboid: Path, model: Path, options: argparse.Namespace) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        recorder = f"{folder}/recorder.so"
        compile_c = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", recorder]
        subprocess.run(compile_c, input=RECORDER, text=True, check=True)
        flags = [f"--target={options.target}", f"--precision={options.precision}", "--threads=1"]
        printed = subprocess.check_output(
            [cuboid, "build", model, "-o", f"{folder}/engine", "--quiet", *flags],
            env={
                **os.environ,
                "CUBOID_NVRTC": recorder,
                "CUBOID_CACHE_DIR": f"{folder}/cache",
                "CAPABILITY": options.target.removeprefix("sm_"),
            },
            text=True,
        )
    # A header that has only moved is the same header.
    return re.sub(r'#include "[\w/]+/', '#include "', printed).split("\f")[:-1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path, help="one build's cuboid command")
    parser.add_argument("after", type=Path, help="the other's")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--precision", default="fp16")
    options = parser.parse_args()
    status = 0
    for model in options.models:
        before, after = (sources(each, model, options) for each in (options.before, options.after))
        changed = set(after) - set(before)
        print(f"{model}: {len(before)} kernels before, {len(after)} after, {len(changed)} new")
        if before != after:
            status = 1
            lines = ("".join(each).splitlines(keepends=True) for each in (before, after))
            sys.stdout.writelines(difflib.unified_diff(next(lines), next(lines), "before", "after"))
    return status


if __name__ == "__main__":
    sys.exit(main())
