"""The element cuboidinfer, under gst-launch-1.0."""

import os
import re
import shutil
import subprocess

import pytest
from videos import means_model, noise_frames, write_video


@pytest.fixture
def launch(build, tmp_path):
    folder = build / "lib" / "gstreamer-1.0"
    if not (folder / "libgstcuboid.so").exists() or not shutil.which("gst-launch-1.0"):
        pytest.skip("needs GStreamer")
    settings = {"GST_PLUGIN_PATH": str(folder), "GST_REGISTRY": str(tmp_path / "registry")}

    def run(*element):
        source = (
            "filesrc location=in.rgb ! rawvideoparse width=24 height=16 format=rgb framerate=30/1"
        )
        words = [*source.split(), "!", "cuboidinfer", *element, "!", "filesink", "location=out.rgb"]
        return subprocess.run(
            ["gst-launch-1.0", "-m", *words],
            cwd=tmp_path,
            env={**os.environ, **settings},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def test_frames_pass_and_results_are_the_commands(cuboid, tmp_path, launch):
    frames = noise_frames(48, 16, 24)
    (tmp_path / "in.rgb").write_bytes(frames.tobytes())
    (tmp_path / "names.txt").write_text("one\ntwo\nthree\nfour\n")
    model = means_model(tmp_path)
    done = launch(f"model={model}", "labels=names.txt", "every=0.5", "options=resize=8 std=0.01")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out.rgb").read_bytes() == frames.tobytes()

    flags = ["--labels=names.txt", "--every=0.5", "--resize=8", "--std=0.01"]
    expected = cuboid.json("classify", model, write_video(tmp_path / "v.mkv", frames), *flags)
    posted = re.findall(
        r"cuboid, start=\(guint64\)(\d+).*?name=\(string\)(\w+), score=\(double\)([\d.]+)",
        done.stdout,
    )
    assert len(posted) == 4
    assert [(int(start) / 1e9, name, float(score)) for start, name, score in posted] == [
        (each["start"], each["top"][0]["name"], pytest.approx(each["top"][0]["score"]))
        for each in expected["timeline"]
    ]


def test_a_missing_model_stops_the_pipeline_with_its_name(tmp_path, launch):
    (tmp_path / "in.rgb").write_bytes(noise_frames(2, 16, 24).tobytes())
    done = launch("model=absent.engine")
    assert done.returncode != 0
    assert "absent.engine" in done.stderr
