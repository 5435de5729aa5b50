"""The element cuboidinfer, under gst-launch-1.0."""

import os
import re
import shutil
import subprocess

import pytest
from videos import colours_model, means_model, noise_frames, write_video

SOURCE = "rawvideoparse width=24 height=16 format=rgb framerate=30/1"


@pytest.fixture
def launch(build, tmp_path):
    folder = build / "lib" / "gstreamer-1.0"
    if not (folder / "libgstcuboid.so").exists() or not shutil.which("gst-launch-1.0"):
        pytest.skip("needs GStreamer")
    settings = {"GST_PLUGIN_PATH": str(folder), "GST_REGISTRY": str(tmp_path / "registry")}

    def run(*element, source=SOURCE):
        words = ["filesrc", "location=in.rgb", "!", *source.split(), "!", "cuboidinfer", *element]
        words += ["!", "filesink", "location=out.rgb"]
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
    done = launch(
        f"model={model}",
        "labels=names.txt",
        "every=0.5",
        "preset=torchvision",
        "options=resize=8 std=0.01 scores=logits",
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out.rgb").read_bytes() == frames.tobytes()

    flags = [
        "--labels=names.txt",
        "--every=0.5",
        "--resize=8",
        "--std=0.01",
        "--preset=torchvision",
        "--scores=logits",
    ]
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


def first_score(done):
    assert done.returncode == 0, done.stderr
    return float(re.search(r"score=\(double\)([\d.]+)", done.stdout)[1])


@pytest.mark.parametrize(
    "source, words",
    [
        (f"{SOURCE} pixel-aspect-ratio=2/1", ["-vf", "setsar=2"]),
        (
            "rawvideoparse width=24 height=16 format=rgb framerate=30/1 colorimetry=1:1:15:7",
            ["-color_trc", "arib-std-b67"],
        ),
    ],
    ids=["pixel_aspect", "hdr"],
)
def test_frames_are_taken_as_their_caps_say(cuboid, tmp_path, launch, source, words):
    frames = noise_frames(1, 16, 24).repeat(2, 0)
    (tmp_path / "in.rgb").write_bytes(frames.tobytes())
    element = [f"model={colours_model(tmp_path)}", "preset=raw", "options=std=10"]
    video = write_video(tmp_path / "v.mkv", frames, *words, "-c:v", "ffv1")
    report = cuboid.json("classify", "colours.onnx", video, "--preset=raw", "--std=10")
    score = first_score(launch(*element, source=source))
    assert score == pytest.approx(report["top"][0]["score"], abs=1e-5)
    assert score != pytest.approx(first_score(launch(*element)), abs=1e-3)


def test_a_model_without_a_recipe_stops_the_pipeline(tmp_path, launch):
    (tmp_path / "in.rgb").write_bytes(noise_frames(2, 16, 24).tobytes())
    done = launch(f"model={colours_model(tmp_path)}")
    assert done.returncode != 0 and "preset" in done.stderr


def test_a_turned_video_is_not_taken_for_upright(tmp_path, launch):
    (tmp_path / "in.rgb").write_bytes(noise_frames(2, 16, 24).tobytes())
    element = [f"model={colours_model(tmp_path)}", "preset=raw"]
    # gst-launch can hang on an error that comes before its main loop runs.
    source = f"{SOURCE} ! taginject tags=image-orientation=rotate-90 ! identity sleep-time=500000"
    done = launch(*element, source=source)
    if 'no element "taginject"' in done.stderr:
        pytest.skip("needs GStreamer's good plugins")
    assert done.returncode != 0 and "videoflip" in done.stderr
    assert first_score(launch(*element, "upright=true", source=source)) > 0
