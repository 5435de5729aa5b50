"""Whatever befalls the cache of kernels, a build gives the same engine."""

import signal
from concurrent.futures import ThreadPoolExecutor

import models
import numpy as np
import pytest

DAMAGE = {
    "emptied": lambda content: b"",
    "cut_short": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "one_bit": lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
    "grown": lambda content: content + b"\n",
}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def build_with(cuboid, small_model, monkeypatch):
    """Gives the engine's bytes, and whether anything was compiled."""

    def build(cache, name="net.engine"):
        monkeypatch.setenv("CUBOID_CACHE_DIR", str(cache))
        said = cuboid("build", small_model, "-o", name, "--target=sm_80").stderr
        return (cuboid.folder / name).read_bytes(), "compiling" in said

    return build


@pytest.fixture
def engine(build_with, tmp_path):
    return build_with(tmp_path / "sound cache")[0]


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_entry_is_made_again(build_with, cache, how):
    engine, _ = build_with(cache)
    entries = list(cache.glob("kernels/*"))
    assert entries
    for entry in entries:
        entry.write_bytes(DAMAGE[how](entry.read_bytes()))
    assert build_with(cache) == (engine, True)
    assert build_with(cache) == (engine, False)


def test_an_entry_under_anothers_name_is_not_taken(build_with, cache):
    engine, _ = build_with(cache)
    first, second, *_ = cache.glob("kernels/*")
    second.write_bytes(first.read_bytes())
    assert build_with(cache) == (engine, True)


def test_a_cache_that_is_not_a_folder_of_files_is_done_without(build_with, cache, small_model):
    engine, _ = build_with(cache)
    for entry in list(cache.glob("kernels/*")):
        entry.unlink()
        entry.mkdir()
    assert build_with(cache) == build_with(small_model) == (engine, True)


def test_a_read_only_cache_is_read(build_with, disk):
    engine, _ = build_with(disk.path / "warm")
    disk.remount("ro")
    assert build_with(disk.path / "warm") == (engine, False)
    assert build_with(disk.path / "cold") == (engine, True)


def test_a_cache_on_a_full_disk_keeps_no_part_of_an_entry(build_with, disk, engine):
    disk.fill()
    assert build_with(disk.path) == (engine, True)
    assert list(disk.path.glob("kernels/*")) == []


def test_a_kill_while_an_entry_is_written(
    build_with, killed, small_model, cache, engine, monkeypatch
):
    monkeypatch.setenv("CUBOID_CACHE_DIR", str(cache))
    assert killed("build", 1000, small_model, "x", "target=sm_80", "threads=1") == -signal.SIGXFSZ
    assert (cache / "kernels").is_dir() and list(cache.glob("kernels/[!.]*")) == []
    assert build_with(cache) == (engine, True)


def test_builds_share_a_cache_and_even_an_output(build_with, cache, engine):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(build_with, [cache] * 4))
    assert [content for content, _ in results] == [engine] * 4
    assert list(cache.glob("kernels/.*")) == []
    assert build_with(cache) == (engine, False)


def test_a_model_with_a_recipe_is_lowered_once(cuboid, cache, driver, tmp_path, monkeypatch):
    def entries_after_a_job(scale, *flags):
        model = models.affine(tmp_path, [1, 1, 4, 4, 4], np.full((2, 1, 1, 1), scale), 0)
        cuboid("build", model, "-o", "net.engine", "--device=cpu", "--axes=kji", "--intensity=none")
        words = ["segment", "net.engine", "scan.npy", "-o", "l.npy", "--no-tune", *flags]
        assert "error 719" in cuboid(*words, status=1).stderr  # the stand-in runs no kernel
        return {entry.name: entry.stat().st_ino for entry in cache.glob("plans/*")}

    driver()
    monkeypatch.setenv("CUBOID_CACHE_DIR", str(cache))
    np.save(tmp_path / "scan.npy", np.ones((4, 4, 4), "f4"))
    first = entries_after_a_job(2)
    assert len(first) == 1 and (cache / "plans").stat().st_mode & 0o077 == 0
    assert entries_after_a_job(2) == first
    assert len(entries_after_a_job(3)) == 2
    assert len(entries_after_a_job(3, "--precision=fp16")) == 3
    (name,) = first
    whole = (cache / "plans" / name).read_bytes()
    (cache / "plans" / name).write_bytes(DAMAGE["one_bit"](whole))
    entries_after_a_job(2)
    assert (cache / "plans" / name).read_bytes() == whole


def test_damaged_timings_are_taken_again(gpu, cuboid, cases, cache, monkeypatch):
    monkeypatch.setenv("CUBOID_CACHE_DIR", str(cache))
    words = ["compare", cases / "onnx_c3d" / "model.onnx", "--device=cuda", "--precision=fp16"]
    words += ["--inputs", cases / "onnx_c3d" / "inputs.npz"]
    cuboid(*words)
    entries = list(cache.glob("timings/*"))
    assert entries
    for entry in entries:
        entry.write_bytes(DAMAGE["cut_short"](entry.read_bytes()))
    assert "timing tactics" in cuboid(*words).stderr
