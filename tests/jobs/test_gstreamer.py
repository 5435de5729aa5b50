"""The element cuboidinfer, under gst-launch-1.0."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from videos import colours_model, ffmpeg, means_model, noise_frames, reducer, write_video

SOURCE = "rawvideoparse width=24 height=16 format=rgb framerate=30/1"


@pytest.fixture
def launch(build, tmp_path):
    folder = build / "lib" / "gstreamer-1.0"
    if not (folder / "libgstcuboid.so").exists() or not shutil.which("gst-launch-1.0"):
        pytest.skip("needs GStreamer")
    settings = {"GST_PLUGIN_PATH": str(folder), "GST_REGISTRY": str(tmp_path / "registry")}

    def program(*words):
        return subprocess.run(
            words,
            cwd=tmp_path,
            env={**os.environ, **settings},
            capture_output=True,
            text=True,
            timeout=120,
        )

    def run(*element, source=SOURCE):
        words = ["filesrc", "location=in.rgb", "!", *source.split(), "!", "cuboidinfer", *element]
        return program("gst-launch-1.0", "-m", *words, "!", "filesink", "location=out.rgb")

    run.program = program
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


@pytest.mark.parametrize(
    "ours, theirs, colorimetry, words",
    [
        ("rgba", "rgba", "sRGB", "null"),
        ("bgrx", "bgr0", "sRGB", "null"),
        ("nv12", "nv12", "bt709", "scale=out_color_matrix=bt709"),
        ("i420", "yuv420p", "bt601", "scale=out_color_matrix=bt601"),
        ("i420", "yuv420p", "1:4:7:1", "scale=out_color_matrix=bt601:out_range=full"),
    ],
)
def test_other_formats_are_read_by_their_colorimetry(
    tmp_path, launch, ours, theirs, colorimetry, words
):
    colour = np.array([200, 60, 120], "u1")
    given = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "24x16", "-i", "-"]
    made = ["-vf", words, "-f", "rawvideo", "-pix_fmt", theirs, "-"]
    frames = ffmpeg(*given, *made, input=np.tile(colour, 2 * 16 * 24).tobytes())
    (tmp_path / "in.rgb").write_bytes(frames)
    model = reducer(tmp_path / "m.onnx", [(1, 3, 2, 8, 8)], (2, 3, 4))
    source = f"{SOURCE} format={ours} colorimetry={colorimetry}"
    options = "options=scale=1 mean=0 std=100 scores=logits"
    done = launch(f"model={model}", "preset=raw", options, source=source)
    wanted = np.exp(colour / 100)
    assert first_score(done) == pytest.approx(wanted[0] / wanted.sum(), abs=0.006)
    assert (tmp_path / "out.rgb").read_bytes() == frames


# Prints, for each frame that a later element gets, the class of its region and that of the clip.
READ_METADATA = """
import ctypes as c, sys
gst, video, app = (c.CDLL(f"libgst{name}-1.0.so.0") for name in ("reamer", "video", "app"))
def call(function, *arguments, gives=c.c_void_p):
    function.restype = gives
    result = function(*arguments)
    return c.c_void_p(result) if gives is c.c_void_p and result else result
gst.gst_init(None, None)
pipeline = call(gst.gst_parse_launch, sys.argv[1].encode(), None)
sink = call(gst.gst_bin_get_by_name, pipeline, b"sink")
gst.gst_element_set_state(pipeline, 4)
while sample := call(app.gst_app_sink_try_pull_sample, sink, c.c_uint64(60 * 10**9)):
    buffer = call(gst.gst_sample_get_buffer, sample)
    region = call(video.gst_buffer_get_video_region_of_interest_meta_id, buffer, 0)
    get_param = video.gst_video_region_of_interest_meta_get_param
    best = region and call(get_param, region, b"classification")
    print(best and call(gst.gst_structure_to_string, best, gives=c.c_char_p).decode())
gst.gst_element_set_state(pipeline, 1)
"""


def test_later_elements_get_the_latest_result_with_each_frame(tmp_path, launch):
    frames = np.zeros((6, 16, 24, 3), "u1")
    frames[:2, ..., 2] = frames[2:, ..., 1] = 255
    (tmp_path / "in.rgb").write_bytes(frames.tobytes())
    (tmp_path / "names.txt").write_text("red\ngreen\nblue\n")
    element = f"cuboidinfer model={colours_model(tmp_path)} preset=raw labels=names.txt"
    pipeline = f"filesrc location=in.rgb ! {SOURCE} ! {element} ! appsink name=sink sync=false"
    done = launch.program(sys.executable, "-c", READ_METADATA, pipeline)
    assert done.returncode == 0, done.stderr
    found = [
        re.findall(r"label=\(string\)(\w+), label_id=\(int\)(\d)", line)
        for line in done.stdout.splitlines()
    ]
    assert found == [[], *[[("blue", "2")]] * 2, *[[("green", "1")]] * 3]


def test_clips_that_overlap_and_fall_between_frames_score_as_the_commands(cuboid, tmp_path, launch):
    frames = noise_frames(60, 16, 24)
    (tmp_path / "in.rgb").write_bytes(frames.tobytes())
    model = reducer(tmp_path / "m.onnx", [(1, 3, 16, 8, 8)], (2, 3, 4))
    steps = ["fps=12.5", "scores=logits"]
    done = launch(f"model={model}", "every=0.08", "preset=raw", f"options={' '.join(steps)}")
    assert done.returncode == 0, done.stderr
    video = write_video(tmp_path / "v.nut", frames)
    flags = [f"--{each}" for each in (*steps, "every=0.08", "preset=raw")]
    expected = cuboid("classify", model, video, "--json", *flags)
    assert "share their work" in expected.stderr
    posted = re.findall(r"cuboid, start=.*?score=\(double\)([\d.]+)", done.stdout)
    scores = [each["top"][0]["score"] for each in json.loads(expected.stdout)["timeline"]]
    assert list(map(float, posted)) == pytest.approx(scores)
