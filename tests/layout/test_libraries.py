"""What the two libraries export and need."""

import re
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).resolve().parents[2] / "include" / "cuboid"
HEADER = (INCLUDE / "cuboid.h").read_text()
SYSTEM = re.compile(r"(linux-vdso|ld-linux[\w-]*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def declared(header):
    return set(re.findall(r"^CUBOID_API [^(]*?(\w+)\(", header, re.MULTILINE))


def exported(library):
    lines = output("nm", "--dynamic", "--defined-only", library).splitlines()
    return {line.split()[-1] for line in lines}


def needed(binary):
    names = (Path(line.split()[0]).name for line in output("ldd", binary).splitlines())
    return {name for name in names if not SYSTEM.match(name)}


def test_the_full_library_exports_exactly_the_header(build):
    assert "cuboid_segment" in declared(HEADER)
    headers = "".join(path.read_text() for path in INCLUDE.glob("*.h"))
    assert exported(build / "lib" / "libcuboid.so") == declared(headers)


def test_the_runtime_exports_all_but_the_commands(build):
    before_the_commands = HEADER.partition("Only in libcuboid")[0]
    assert exported(build / "lib" / "libcuboid_runtime.so") == declared(before_the_commands)


@pytest.mark.parametrize("library", ["libcuboid", "libcuboid_runtime"])
def test_the_exported_symbols_are_the_promised_ones(build, library):
    """Programs that are linked to a release need each of these. Add lines, but never drop one."""
    promised = (Path(__file__).parent / f"{library}.symbols").read_text().split()
    assert sorted(exported(build / "lib" / f"{library}.so.0")) == promised


def test_the_runtime_needs_only_the_c_and_cpp_runtimes(build):
    assert needed(build / "lib" / "libcuboid_runtime.so") == set()
    assert needed(build / "bin" / "run_engine") == {"libcuboid_runtime.so.0"}


def test_the_runtime_is_under_three_megabytes(build, tmp_path):
    output("strip", "--strip-debug", "-o", tmp_path / "x", build / "lib" / "libcuboid_runtime.so")
    assert (tmp_path / "x").stat().st_size < 3_000_000
