"""Holds the sources to what docs/extending.md says of a new element type or precision."""

import re
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"
FORMATS = ("import/", "export/", "jobs/arrays/", "jobs/models/triton", "cuda/kernels/voxels")


def files_that_name(pattern):
    return {
        str(path.relative_to(SOURCES))
        for path in SOURCES.rglob("*.[ch][pu][ph]")
        if re.search(pattern, re.sub(r'//.*|"[^"\n]*"', "", path.read_text()))
    }


def test_few_files_name_a_narrow_float():
    named = files_that_name(r"kBF16|\bbf16\b|bf16_bits")
    assert {path for path in named if not path.startswith(FORMATS)} == {
        "base/dtype.hpp",
        "base/dtype.cpp",
        "cuda/kernels/common/types.cuh",
        "cuda/kernels/common/ptx.cuh",
        "cuda/exec/device_spec.cpp",
    }


def test_the_cuda_back_end_never_names_a_precision():
    assert [path for path in files_that_name(r"\bPrecision\b") if path.startswith("cuda/")] == []
