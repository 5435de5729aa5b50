"""Holds every #include of ours to the table of docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cuh"}
ROW = re.compile(r"^\| `([\w/]+)/` \|.*\|(.*)\|$", re.MULTILINE)
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)

USES = {
    folder: [name if "/" in name and (ROOT / name).is_dir() else f"src/{name}" for name in names]
    for folder, cell in ROW.findall((ROOT / "docs" / "architecture.md").read_text())
    for names in [re.findall(r"`([\w/]+)`", cell)]
}
SOURCES = [
    path
    for top in ("include", "src", "cli", "examples", "python", "integrations")
    for path in sorted((ROOT / top).rglob("*"))
    if path.suffix in SUFFIXES
]


def folder_of(path):
    owners = [folder for folder in USES if path.is_relative_to(ROOT / folder)]
    assert len(owners) == 1, f"{path} must lie in one folder of the table"
    return owners[0]


def reachable(folder):
    # The C API hides what is behind it, and uses nothing, so its clients reach nothing else.
    return {folder}.union(*map(reachable, USES[folder]))


def resolve(source, name):
    candidates = (base / name for base in (source.parent, ROOT / "src", ROOT / "include"))
    return next((path.resolve() for path in candidates if path.is_file()), None)


@pytest.mark.parametrize("folder", USES)
def test_a_folder_includes_only_what_it_may_use(folder):
    sources = [source for source in SOURCES if folder_of(source) == folder]
    assert sources
    strays = [
        f"{source.relative_to(ROOT)} includes {name}"
        for source in sources
        for _, name in INCLUDE.findall(source.read_text())
        if (target := resolve(source, name)) and folder_of(target) not in reachable(folder)
    ]
    assert strays == []


def test_jobs_reach_the_gpu_only_through_other_folders():
    for source in SOURCES:
        if source.is_relative_to(ROOT / "src" / "jobs"):
            assert '#include "cuda/' not in source.read_text(), source


def test_the_library_calls_the_operating_system_from_one_folder():
    names = "dirent|dlfcn|fcntl|glob|link|malloc|poll|pthread|sched|signal|spawn|strings|unistd"
    names += "|io|psapi|windows"
    system = re.compile(rf"(sys|linux)/.*|({names})\.h|csignal")
    strays = [
        f"{source.relative_to(ROOT)} includes {name}; add what it needs to src/base/os"
        for source in SOURCES
        if source.is_relative_to(ROOT / "src") and source.parents[1] != ROOT / "src/base/os"
        for _, name in INCLUDE.findall(source.read_text())
        if system.fullmatch(name)
    ]
    assert strays == []


def test_device_code_includes_no_system_header():
    kernels = [source for source in SOURCES if folder_of(source) == "src/cuda/kernels"]
    assert kernels
    for source in kernels:
        assert all(mark == '"' for mark, _ in INCLUDE.findall(source.read_text())), source
