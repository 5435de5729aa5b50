"""cuboid.ray, on a cluster of this machine alone."""

import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
import onnx
import pytest

import cuboid

sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("cli", "jobs"))
import models
from videos import counting_frames, means_model, write_video

# Ray reads these as it is imported. The first keeps it to loopback, and from seeking a route out.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
import ray

PLAIN = {"axes": "kji", "intensity": "none"}


@pytest.fixture(scope="module", autouse=True)
def cluster(why_no_gpu):
    # Sockets lie in Ray's folder, so its path must be short.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        # Even with no dashboard and no statistics, that server asks the clouds' metadata addresses.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        ray.init(
            "local",
            num_cpus=2,
            num_gpus=0 if why_no_gpu else 1,
            include_dashboard=False,
            object_store_memory=80 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        yield
        ray.shutdown()


@pytest.fixture(autouse=True)
def in_its_folder(cluster, tmp_path, monkeypatch):
    """Paths are relative, and the workers began in another folder."""
    monkeypatch.chdir(tmp_path)
    models.affine(tmp_path, [1, 1, "d", "h", "w"], np.reshape([-1, 1], (2, 1, 1, 1)), 0)


def write_scans(count, side=12):
    """By name, each with the labels that the model must give it."""
    Path("scans").mkdir(exist_ok=True)
    labels = {}
    for seed in range(count):
        voxels = np.random.default_rng(seed).choice(np.float32([-1, 1]), (side, side + 1, side + 2))
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(f"scans/côte {seed}.nii")
        labels[f"côte {seed}"] = voxels > 0
    return labels


def segment(scans=None, **options):
    scans = sorted(Path("scans").iterdir()) if scans is None else scans
    return cuboid.ray.segment("affine.onnx", scans, "out", **PLAIN | {"device": "cpu"} | options)


def check_labels(expected):
    for name, labels in expected.items():
        np.testing.assert_array_equal(nibabel.load(f"out/{name}.nii.gz").dataobj, labels)


def busy_workers():
    """This cluster's alone: its processes descend from this one."""
    parents, busy = {}, []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(folder.name)] = int((folder / "stat").read_text().split(")")[-1].split()[1])
            if (folder / "cmdline").read_bytes().startswith(b"ray::Worker.run"):
                busy.append(int(folder.name))

    def is_ours(process):
        return process == os.getpid() or (process in parents and is_ours(parents[process]))

    return list(filter(is_ours, busy))


def kill_a_busy_worker():
    for _ in range(100):
        for worker in busy_workers():
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
                return True
        time.sleep(0.002)
    return False


def test_a_worker_killed_midway_loses_nothing():
    expected, killed_at = write_scans(24, side=96), []

    def kill_twice(stage, done, total):
        if 4 <= done < total - 2 and len(killed_at) < 2 and kill_a_busy_worker():
            killed_at.append(done)

    table = segment(workers=2, progress=kill_twice)
    assert len(killed_at) == 2
    assert (len(table["cases"]), table["failures"], table["skipped"]) == (24, [], 0)
    check_labels(expected)
    for row in table["cases"]:
        assert row["report"]["labels"][1]["voxels"] == expected[row["name"]].sum()
        assert json.loads(Path("out", row["name"] + ".json").read_text())["report"] == row["report"]


def test_a_file_that_every_worker_dies_on_is_a_failure():
    write_scans(1, side=160)
    is_over = threading.Event()

    def kill_all():
        while not is_over.wait(0.005):
            kill_a_busy_worker()

    killer = threading.Thread(target=kill_all)
    killer.start()
    try:
        table = segment(window=8, overlap=0.75, mirror=True)  # far longer than the killer's pause
    finally:
        is_over.set()
        killer.join()
    [failure] = table["failures"]
    assert failure["name"] == "côte 0" and "3 workers failed on it" in failure["error"]
    assert os.listdir("out") == []


def test_bad_files_come_back_as_a_table_and_a_rerun_does_only_those():
    expected = write_scans(4)
    scans = sorted(Path("scans").iterdir())
    scans[1].write_bytes(scans[1].read_bytes()[:-100])
    scans[2].rename("away.nii")
    first = segment(scans, workers=3)  # more than there is room for
    assert [row["inputs"] for row in first["failures"]] == [[str(s.absolute())] for s in scans[1:3]]
    assert "côte 1.nii" in first["failures"][0]["error"]
    assert "No such file" in first["failures"][1]["error"]
    assert len(os.listdir("out")) == 4

    Path("away.nii").rename(scans[2])
    shutil.copy(scans[0], scans[1])
    written = Path("out/côte 0.nii.gz").stat().st_mtime_ns
    second = segment(scans)
    assert (second["skipped"], second["failures"]) == (2, [])
    assert second["cases"][::3] == first["cases"]
    assert Path("out/côte 0.nii.gz").stat().st_mtime_ns == written
    check_labels(expected | {"côte 1": expected["côte 0"]})


def test_a_stale_result_is_never_skipped(tmp_path):
    expected = write_scans(5)
    Path("recipe.json").write_text('{"intensity": "none"}')
    segment(recipe="recipe.json")
    assert segment(recipe="recipe.json", threads=1)["skipped"] == 5
    shutil.copy("scans/côte 4.nii", "scans/côte 0.nii")
    expected["côte 0"] = expected["côte 4"]
    Path("out/côte 1.nii.gz").unlink()
    Path("out/côte 2.nii.gz").write_text("cut short")
    Path("out/côte 3.json").write_text('{"stamp": 1}')
    assert segment(recipe="recipe.json")["skipped"] == 1
    check_labels(expected)

    Path("recipe.json").write_text('{"intensity": "divide:2"}')
    assert segment(recipe="recipe.json")["skipped"] == 0
    assert segment(recipe="recipe.json", window=8)["skipped"] == 0
    models.affine(tmp_path, [1, 1, "d", "h", "w"], np.reshape([1, -1], (2, 1, 1, 1)), 0)
    assert segment(recipe="recipe.json", window=8)["skipped"] == 0
    check_labels({name: ~labels for name, labels in expected.items()})


def test_a_change_to_any_file_that_is_read_is_noticed():
    model = onnx.load("affine.onnx")
    onnx.save(model, "affine.onnx", save_as_external_data=True, location="data", size_threshold=0)
    voxels = np.random.default_rng(0).choice(np.float32([-1, 1]), (4, 5, 6))
    nibabel.Nifti1Pair(voxels, np.eye(4)).to_filename("scan.hdr")
    assert [segment(["scan.hdr"])["skipped"] for _ in range(2)] == [0, 1]
    for name, is_inverted in ("data", True), ("scan.img", False):
        before = os.stat(name)
        (-np.fromfile(name, "f4")).tofile(name)
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` may leave it
        assert segment(["scan.hdr"])["skipped"] == 0
        check_labels({"scan": (voxels > 0) ^ is_inverted})


def test_a_row_never_replaces_another_file():
    write_scans(1)
    Path("out").mkdir()
    Path("out/côte 0.json").write_text('{"EchoTime": 0.003}')
    [failure] = segment()["failures"]
    assert "is there already" in failure["error"]
    assert os.listdir("out") == ["côte 0.json"]
    assert Path("out/côte 0.json").read_text() == '{"EchoTime": 0.003}'


def test_without_a_cluster_none_is_started(monkeypatch):
    expected = write_scans(2)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    for name in ("init", "remote"):
        monkeypatch.delattr(ray, name)
    assert len(segment()["cases"]) == 2
    check_labels(expected)
    with pytest.raises(cuboid.InvalidError, match=r"ray\.init"):
        segment(window=8, workers=2)


def test_an_interrupted_run_frees_its_workers_and_is_taken_up_again():
    expected = write_scans(8)

    def interrupt(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        segment(progress=interrupt)
    assert 3 <= segment()["skipped"] < 8  # it would wait for ever for cores that were still held
    check_labels(expected)


def test_a_worker_loads_its_engine_once():
    expected = write_scans(6)

    def spoil_the_model(stage, done, total):
        Path("affine.onnx").unlink(missing_ok=True)

    assert segment(workers=1, progress=spoil_the_model)["failures"] == []
    check_labels(expected)


def test_a_mapping_gives_names_and_a_list_gives_channels(tmp_path):
    expected = write_scans(2)
    models.affine(tmp_path, [1, 2, "d", "h", "w"], 1, np.reshape([0.5, 0], (2, 1, 1, 1)))
    segment({"sub-01.v2": ["scans/côte 0.nii", "scans/côte 1.nii"]})
    check_labels({"sub-01.v2": expected["côte 1"] & ~expected["côte 0"]})


def test_videos_are_classified(tmp_path):
    Path("videos").mkdir()
    videos = [write_video(f"videos/{n} frames.mkv", counting_frames(n)) for n in (2, 40, 90)]
    Path("videos/text.mp4").write_text("not a video")
    model, options = means_model(tmp_path), {"preset": "raw", "scores": "logits", "device": "cpu"}
    table = cuboid.ray.classify(model, [*videos, "videos/text.mp4"], "out", **options)
    assert [row["name"] for row in table["failures"]] == ["text"]
    assert [len(row["warnings"]) for row in table["cases"]] == [1, 0, 0]
    for row, video in zip(table["cases"][1:], videos[1:], strict=True):
        assert row["report"]["top"] == cuboid.classify(model, video, **options)["top"]
    assert cuboid.ray.classify(model, videos, "out", **options)["cases"] == table["cases"]


def test_workers_take_the_gpu(gpu):
    expected = write_scans(3)
    assert {row["report"]["device"] for row in segment(device=None)["cases"]} == {"cuda:0"}
    check_labels(expected)


def test_a_cluster_without_a_gpu_says_so(why_no_gpu):
    if not why_no_gpu:
        pytest.skip("needs a machine without a GPU")
    write_scans(1)
    with pytest.raises(cuboid.DeviceError, match="has no GPU"):
        segment(device="cuda")


@pytest.mark.parametrize(
    "scans, options, words",
    [
        ("scans", {}, "a list of files"),
        (["a/T1.nii", "b/T1.nii.gz"], {}, "same result"),
        ({"../up": "a.nii"}, {}, "name of a file"),
        ([[]], {}, "neither a file"),
        (["out/a.nii"], {}, "could replace inputs"),
        (["a.nii"], {"preview": "one.png"}, "for one file"),
        (["a.nii"], {"spaceing": 1}, "spaceing"),
        (["a.nii"], {"recipe": "none.json"}, "none.json"),
        (["a.nii"], {"workers": 0}, "at least 1"),
    ],
)
def test_a_wrong_call_is_refused_at_once(scans, options, words):
    with pytest.raises(cuboid.Error, match=words):
        segment(scans, **options)
