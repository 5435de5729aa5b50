"""What `classify` reads: folders of frames, several videos, URLs, HDR and damaged files."""

import functools
import http.server
import json
import os
import threading

import numpy as np
import pytest
from PIL import Image
from videos import (
    RAW,
    colours_model,
    counting_frames,
    ffmpeg,
    frames_shown,
    given,
    means_model,
    noise_frames,
    write_video,
)


def write_pictures(folder, names):
    folder.mkdir(exist_ok=True)
    for name, frame in zip(names, counting_frames(len(names)), strict=True):
        Image.fromarray(frame).save(folder / name)
    return folder


@pytest.mark.parametrize(
    "folder, names",
    [
        ("frames", [f"img_{n:05}.png" for n in range(100, 112)]),
        ("it's 5%d", [f"{n}.PNG" for n in range(5, 17)]),
        ("frames", [f"v7_{n * 5}_x2.bmp" for n in range(12)]),
        ("frames", [f"12_{n // 60:02}_{n % 60:02}.png" for n in range(55, 67)]),
    ],
)
def test_a_folder_of_frames(cuboid, tmp_path, folder, names):
    write_pictures(tmp_path / folder, names)
    for other in (f"._{names[0]}", "notes.txt"):
        (tmp_path / folder / other).write_text("not a frame")
    shown, report = frames_shown(cuboid, folder, "--preset=raw", "--clips=1", frames=12)
    assert (report["frames"], shown) == (12, [list(range(12))])


def test_a_pattern_starts_anywhere_and_passes_gaps(cuboid, tmp_path):
    write_pictures(tmp_path / "f", [f"img_{n:05}.png" for n in (100, 101, 103, 104)])
    write_pictures(tmp_path / "f", ["flow_x_00001.png", "img_7.png"])
    assert frames_shown(cuboid, "f/img_%05d.png", "--preset=raw")[0][0] == [0, 1, 2, 3]


def test_the_rate_of_pictures_is_never_guessed(cuboid, tmp_path):
    write_pictures(tmp_path / "f", [f"{n}.png" for n in range(40)])
    video = write_video(tmp_path / "v.mkv", counting_frames(40))
    write_video(tmp_path / "v.png", counting_frames(40), "-c:v", "png", "-f", "image2pipe")
    expected = frames_shown(cuboid, video)[0]
    write_video(tmp_path / "v.h264", counting_frames(40), "-c:v", "libx264rgb", "-qp", 0, rate=25)
    for source in ("f", "f/%d.png", "v.png", "v.h264"):
        assert frames_shown(cuboid, source, "--frame-rate=30")[0] == expected
        for flag in ("--fps=15", "--every=1"):
            cuboid.refuses("classify", "means.onnx", source, *RAW, flag, saying=["--frame-rate"])


@pytest.mark.parametrize(
    "names, cause",
    [
        (["img_1.png", "img_2.png", "flow_x_1.png"], "more than one series"),
        (["1.png", "2.bmp"], "more than one series"),
        (["cam1_1.png", "cam1_2.png", "cam2_1.png", "cam2_2.png"], "f/cam1_%d.png"),
        (["1.png", "01.png"], "the same number"),
        (["cover.png"], "no frames"),
        ([], "f/*.mp4"),
    ],
)
def test_a_folder_that_is_not_one_video_is_refused(cuboid, tmp_path, names, cause):
    write_pictures(tmp_path / "f", names)
    cuboid.refuses("classify", means_model(tmp_path), "f", *RAW, saying=[cause])


@pytest.mark.parametrize("content", [b"", b"not a picture"])
def test_a_bad_picture_is_not_passed_over(cuboid, tmp_path, content):
    write_pictures(tmp_path / "f", [f"{n}.png" for n in range(9)])
    (tmp_path / "f" / "5.png").write_bytes(content)
    cuboid.refuses("classify", means_model(tmp_path), "f", *RAW, "-q", saying=["--allow-damage"])


def test_several_videos(cuboid, tmp_path):
    for name, colour in ("red.mkv", (9, 0, 0)), ("blue.mkv", (0, 0, 9)):
        write_video(tmp_path / name, np.tile(np.uint8(colour), (4, 8, 8, 1)))
    (tmp_path / "text.mp4").write_text("not a video")
    words = ["classify", colours_model(tmp_path), "--preset=raw", "--device=cpu"]
    videos = ["red.mkv", "text.mp4", "absent.mp4", "blue.mkv"]
    report = cuboid.json(*words, *videos, status=1)
    found = [(each["index"], each["video"], each["top"][0]["label"]) for each in report["cases"]]
    assert found == [(0, "red.mkv", 0), (3, "blue.mkv", 2)]
    assert [each["video"] for each in report["failures"]] == videos[1:3]
    said = cuboid(*words, *videos, status=1).stdout
    assert "failed: text.mp4" in said and "2 videos classified, 2 failed" in said
    timeline = cuboid.json(*words, "red.mkv", "blue.mkv", "--every=1")["timeline"]
    assert [(each["video"], each["top"][0]["label"]) for each in timeline] == [
        ("red.mkv", 0),
        ("blue.mkv", 2),
    ]
    cuboid.refuses(*words, *videos, "--dump-prepared=d.npy", saying=["one video"])


class Files(http.server.SimpleHTTPRequestHandler):
    def translate_path(self, path):
        return super().translate_path(path.replace("/keypath", ""))

    def log_message(self, *words):
        pass


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(Files, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


def test_secrets_of_urls_are_never_shown(cuboid, tmp_path, server):
    whole = write_video(tmp_path / "v.mkv", counting_frames(40)).read_bytes()
    write_video(tmp_path / "short.mkv", counting_frames(2))
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    part = f"http://{server}/keypath/part.ts?sig=signed"
    (tmp_path / "list.m3u8").write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{part}\n#EXT-X-ENDLIST\n"
    )
    names = ["v.mkv", "short.mkv", "cut.mkv", "absent.mkv", "list.m3u8"]
    urls = [f"http://alice:hunter2@{server}/keypath/{name}?token=sesame" for name in names]
    words = ["classify", means_model(tmp_path), *RAW]
    settings = {"status": None, "env": {**os.environ, "no_proxy": "*"}}
    runs = [
        cuboid(*words, *urls, "--json", **settings),
        cuboid(*words, *urls, "--every=1", "--allow-damage", **settings),
        cuboid(*words, urls[3], **settings),
        cuboid(*words, "nothing://alice:hunter2/sesame@nowhere/keypath", **settings),
    ]
    for said in (done.stdout + done.stderr for done in runs):
        assert "***" in said
        assert [w for w in ("alice", "hunter2", "keypath", "sesame", "signed") if w in said] == []
    report = json.loads(runs[0].stdout)
    assert report["cases"][0]["video"] == f"http://***@{server}/***/v.mkv?***"
    assert [each["index"] for each in report["failures"]] == [2, 3, 4]
    assert "404" in runs[2].stderr


def test_pixels_that_are_not_square(cuboid, tmp_path):
    wide = np.broadcast_to(np.arange(32, dtype="u1")[:, None] * 8, (2, 16, 32, 3))
    write_video(tmp_path / "v.mkv", wide[:, :, ::2] + 4, "-vf", "setsar=2", "-c:v", "ffv1")
    clips, _ = given(cuboid, colours_model(tmp_path, 16), "v.mkv", "--preset=raw")
    np.testing.assert_array_equal(np.moveaxis(clips[0], 0, -1), wide[:, :, 8:24])


def test_a_frame_of_another_shape_is_not_stretched(cuboid, tmp_path):
    (tmp_path / "f").mkdir()
    Image.new("RGB", (32, 32), "red").save(tmp_path / "f" / "1.png")
    wide = Image.new("RGB", (96, 32), "blue")
    wide.paste("red", (24, 0, 72, 32))
    wide.save(tmp_path / "f" / "2.png")
    clips, _ = given(cuboid, colours_model(tmp_path), "f", "--preset=raw")
    assert clips[0, 0].min() > 250 and clips[0, 2].max() < 5


def hdr_signal(light, transfer):
    """BT.2100's signal for BT.709's light, where 1 is the white of 203 nits."""
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * light @ np.transpose(to_2020)
    if transfer == "smpte2084":
        y = (nits / 10000) ** (2610 / 16384)
        return ((3424 + 77216 * y) / (4096 + 76544 * y)) ** (2523 / 32)
    scene = (nits / 1000) ** (1 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67", "bt709"])
def test_hdr_is_tone_mapped(cuboid, tmp_path, transfer):
    levels = noise_frames(2, 8, 8) // 2 + 60.0
    light = (levels / 255) ** 2.4
    light[:, 0] = np.float64([0.8, 1, 1.2, 1.5, 2, 2.5, 3, 4])[:, None]
    signal = levels / 255 if transfer == "bt709" else hdr_signal(light, transfer)
    source = ["-f", "rawvideo", "-pix_fmt", "rgb48le", "-s", "8x8", "-i", "-", "-c:v", "ffv1"]
    tags = ["-color_trc", transfer, "-color_primaries", "bt2020"]
    ffmpeg(*source, *tags, tmp_path / "v.mkv", input=(signal * 65535).astype("<u2").tobytes())
    words = [colours_model(tmp_path), "--preset=raw", "--clips=1"]
    clips, report = given(cuboid, *words, "v.mkv")
    shown = np.moveaxis(clips[0], 0, -1)
    np.testing.assert_allclose(shown[:, 1:], levels[:, 1:], atol=1)
    if transfer != "bt709":
        highlights = shown[0, 0, :, 1]
        assert highlights[1] > 230 and highlights[-1] < 255 and (np.diff(highlights) >= 0).all()
    with (tmp_path / "v.mkv").open("rb") as stream:
        streamed = cuboid("classify", *words, "-", "--json", stdin=stream).stdout
    assert json.loads(streamed)["top"] == report["top"]


def test_a_drifting_rate_is_no_damage(cuboid, tmp_path):
    times = "settb=1/90000,setpts='if(lt(N,200),N*3000,600000+(N-200)*2900)'"
    words = ["-vf", times, "-fps_mode", "passthrough", "-enc_time_base", "1/90000"]
    video = write_video(
        tmp_path / "v.mp4", counting_frames(240), *words, "-video_track_timescale", 90000
    )
    done = cuboid("classify", means_model(tmp_path), video, *RAW, "--every=1", "-q", "--json")
    assert (done.stderr, json.loads(done.stdout)["frames"]) == ("", 240)


def test_a_damaged_video_is_refused(cuboid, tmp_path):
    whole = write_video(tmp_path / "v.mkv", noise_frames(40, 16, 24)).read_bytes()
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    words = ["classify", means_model(tmp_path), "cut.mkv", *RAW, "-q"]
    cuboid.refuses(*words, saying=["damaged", "prematurely", "--allow-damage"])
    done = cuboid(*words, "--allow-damage", "--json")
    assert "damaged" in done.stderr and 15 < json.loads(done.stdout)["frames"] < 21


def test_ffmpegs_first_error_is_kept(cuboid, tmp_path):
    program = tmp_path / "ffmpeg"
    lines = "".join(f"echo '[h264 @ 0x1] [error] effect {n}' >&2\n" for n in range(500))
    program.write_text(f"#!/bin/sh\necho '[error] the cause' >&2\n{lines}exit 1\n")
    program.chmod(0o755)
    words = ["classify", means_model(tmp_path), "means.onnx", *RAW]
    cuboid.refuses(
        *words, saying=["the cause; h264: effect 0; h264: effect 499"], env={"PATH": str(tmp_path)}
    )
