"""`classify`, against torchvision and the rules of the other libraries."""

import json
import subprocess

import numpy as np
import pytest
import torch
import torchvision
from small_networks import export
from torchvision.datasets.video_utils import VideoClips
from videos import (
    LEVELS,
    LOGITS,
    RAW,
    counting_frames,
    ffmpeg,
    frames_shown,
    given,
    means_model,
    noise_frames,
    reducer,
    write_video,
)

TORCHVISION = ["--preset=torchvision", *LEVELS, *LOGITS]


def test_r3d_18_gets_torchvisions_logits(cuboid, tmp_path):
    torch.manual_seed(0)
    network = torchvision.models.video.r3d_18().eval().requires_grad_(False)
    model = export(network, tmp_path / "r3d.onnx", (1, 3, 16, 112, 112))
    ffmpeg("-f", "lavfi", "-i", "testsrc2=320x240:30", "-frames:v", 50, tmp_path / "v.mp4")
    decoded = ffmpeg("-i", tmp_path / "v.mp4", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    frames = torch.frombuffer(bytearray(decoded), dtype=torch.uint8).reshape(50, 240, 320, 3)
    report = cuboid.json("classify", model, "v.mp4", "--preset=torchvision", "--clips=2")
    prepare = torchvision.models.video.R3D_18_Weights.DEFAULT.transforms()
    logits = network(prepare(frames[torch.tensor(report["sampled"])].permute(0, 1, 4, 2, 3)))
    np.testing.assert_allclose(report["logits"], logits.mean(0), atol=1e-3, rtol=0)
    scores, labels = logits.softmax(1).mean(0).topk(5)
    assert [each["label"] for each in report["top"]] == labels.tolist()
    np.testing.assert_allclose([each["score"] for each in report["top"]], scores, atol=1e-5)


def test_int8_is_calibrated_on_the_clips_of_videos(cuboid, tmp_path):
    torch.manual_seed(0)
    layers = [torch.nn.Conv3d(3, 8, 3), torch.nn.AdaptiveAvgPool3d(1), torch.nn.Flatten()]
    model = export(torch.nn.Sequential(*layers), tmp_path / "m.onnx", (1, 3, 4, 16, 16))
    for name in ("jump", "run"):
        (tmp_path / "videos" / name).mkdir(parents=True)
        write_video(tmp_path / "videos" / name / "v.mkv", noise_frames(12, 16, 16))
    recipe = ["--preset=torchvision", "--resize=16", "--clips=3", *LOGITS]
    [report] = cuboid.json("build", model, "-o", "e", "--calibrate=videos", *recipe)["calibration"]
    assert (report["calibrated_samples"], report["checked_samples"]) == (3, 3)
    assert len(report["integer_layers"]) == 1
    exact = cuboid.json("classify", model, "videos/run/v.mkv", *recipe)["logits"]
    found = cuboid.json("classify", "e", "videos/run/v.mkv", "--device=cpu")["logits"]
    assert found != exact and found == pytest.approx(exact, abs=0.02)


def test_a_real_clip(real, cuboid, tmp_path):
    model, video = means_model(tmp_path, 16, 112), real / "sign-clip" / "again.mkv"
    clips, report = given(cuboid, model, video, "--clips=1", *TORCHVISION)
    assert (report["frames"], report["sampled"]) == (77, [list(range(23, 54, 2))])
    expected = np.load(real / "sign-clip" / "clip_16x112x112_rgb.npy")
    assert np.abs(np.moveaxis(clips[0], 0, -1) - expected).mean() <= 1


@pytest.mark.parametrize("rate", [30, 25, 15])
def test_torchvision_places_the_clips(cuboid, tmp_path, rate):
    video = write_video(tmp_path / "v.mkv", counting_frames(77), rate=rate)
    clips, _ = VideoClips.compute_clips_for_video(torch.arange(77), 4, 1, rate, 15)
    expected = clips[torch.linspace(0, len(clips) - 1, 5).floor().long()]
    assert frames_shown(cuboid, video)[0] == expected.tolist()


@pytest.mark.parametrize(
    "flags, expected",
    [
        (["--preset=mmaction2", "--clips=1"], [[16, 18, 20, 22]]),
        (["--preset=mmaction2", "--clips=3"], [[0, 2, 4, 6], [16, 18, 20, 22], [33, 35, 37, 39]]),
        (["--preset=mmaction2-x3d", "--clips=2"], [[0, 6, 12, 19], [20, 26, 32, 39]]),
        (["--preset=pyslowfast", "--clips=3"], [[0, 2, 4, 7], [10, 13, 15, 17], [21, 23, 26, 28]]),
        (["--interval=3", "--clips=1"], [[15, 18, 21, 24]]),
        (["--preset=torchvision-mvit", "--clips=2"], [[0, 4, 8, 12], [24, 28, 32, 36]]),
        (["--preset=raw", "--clips=2"], [[0, 1, 2, 3], [36, 37, 38, 39]]),
        (["--preset=transformers", "--resize=8"], [[0, 10, 20, 30]]),
        (["--interval=spread", "--clips=2"], [[0, 5, 10, 15], [20, 25, 30, 35]]),
    ],
)
def test_other_libraries_place_them_otherwise(cuboid, tmp_path, flags, expected):
    shown, report = frames_shown(
        cuboid, write_video(tmp_path / "v.mkv", counting_frames(40)), *flags
    )
    assert shown == report["sampled"] == expected


@pytest.mark.parametrize(
    "preset, lefts",
    [("mmaction2", [0, 2, 4]), ("pyslowfast", [0, 3, 5]), ("torchvision", [0, 2, 5])],
)
def test_three_crops_in_bgr_and_channels_last(cuboid, tmp_path, preset, lefts):
    frames = noise_frames(1, 8, 13)
    model = reducer(tmp_path / "last.onnx", [(2, 4, 8, 8, 3)], (2, 3, 4))
    flags = [f"--preset={preset}", "--crops=3", "--clips=1", "--bgr", "--mean=1,2,3"]
    views, report = given(
        cuboid,
        model,
        write_video(tmp_path / "v.mkv", frames),
        *LOGITS,
        "--scale=1",
        "--std=1",
        "--resize=8",
        *flags,
    )
    expected = [frames[0, :, left : left + 8, ::-1] - np.array([1.0, 2, 3]) for left in lefts]
    np.testing.assert_array_equal(views[:, 0], expected)
    np.testing.assert_allclose(report["logits"], [np.mean(expected)] * 4, rtol=1e-5)


@pytest.mark.parametrize("shapes", [(4, 16), (16, 4)])
def test_slowfast_takes_two_inputs(cuboid, tmp_path, shapes):
    model = reducer(tmp_path / "two.onnx", [(1, 3, n, 8, 8) for n in shapes], (1, 3, 4))
    video = write_video(tmp_path / "v.mkv", counting_frames(16))
    flags = ["--preset=pyslowfast", "--interval=1", "--clips=1", *LEVELS, *LOGITS]
    frames = {4: [0, 5, 10, 15], 16: list(range(16))}
    logits = cuboid.json("classify", model, video, *flags)["logits"]
    np.testing.assert_allclose(logits, frames[shapes[0]] + frames[shapes[1]], atol=1e-4)


def test_rotation_is_undone(cuboid, tmp_path):
    frames = noise_frames(4, 8, 8)
    path = write_video(tmp_path / "v.mov", frames)
    content = path.read_bytes()
    upright, turned = (
        np.array(matrix, ">i4").tobytes()
        for matrix in ([65536, 0, 0, 0, 65536], [0, 65536, 0, -65536, 0])
    )
    start = content.index(upright, content.index(b"tkhd"))
    path.write_bytes(content[:start] + turned + content[start + len(turned) :])
    clips, _ = given(cuboid, means_model(tmp_path), path, *RAW, "--clips=1", "--fps=0")
    np.testing.assert_array_equal(np.moveaxis(clips[0], 0, -1), np.rot90(frames, -1, (1, 2)))


def test_a_variable_frame_rate_is_sampled_by_time(cuboid, tmp_path):
    held = ["-vf", "select='lt(n,10)+not(mod(n,6))'", "-fps_mode", "vfr", "-c:v", "png"]
    video = write_video(tmp_path / "v.mkv", counting_frames(25), *held)
    shown, report = frames_shown(cuboid, video, "--clips=1", frames=13)
    assert report["frames"] == 13
    assert shown == [[2, 4, 6, 8, 9, 12, 12, 12, 18, 18, 18, 24, 24]]


def test_frames_that_an_edit_list_hides_are_not_counted(cuboid, tmp_path):
    write_video(tmp_path / "whole.mp4", counting_frames(60), "-c:v", "libx264rgb", "-qp", 0)
    ffmpeg("-ss", 1, "-i", tmp_path / "whole.mp4", "-c", "copy", tmp_path / "cut.mp4")
    shown, report = frames_shown(cuboid, "cut.mp4", "--clips=1")
    assert (report["frames"], shown) == (30, [[41, 43, 45, 47]])


def test_a_stream_gives_what_its_file_gives(cuboid, tmp_path):
    video = write_video(tmp_path / "-é v:1.nut", counting_frames(40))
    words = ["classify", *RAW, "--json", means_model(tmp_path), "--"]
    with video.open("rb") as stream:
        streamed = json.loads(cuboid(*words, "-", stdin=stream).stdout)
    assert streamed["logits"] == json.loads(cuboid(*words, video.name).stdout)["logits"]


@pytest.mark.parametrize("flags", [[], ["--interval=2"]], ids=["by_time", "by_frame"])
def test_a_timeline(cuboid, tmp_path, flags):
    video = write_video(tmp_path / "v.mkv", counting_frames(48))
    (tmp_path / "names.txt").write_text("one\ntwo\nthree\nfour\n")
    words = [
        "classify",
        means_model(tmp_path),
        video,
        *TORCHVISION,
        "--every=0.5",
        "--labels=names.txt",
        *flags,
    ]
    timeline = cuboid.json(*words)["timeline"]
    assert [(each["start"], each["padded"]) for each in timeline] == [
        (0, False),
        (0.5, False),
        (1, False),
        (1.5, True),
    ]
    assert timeline[1]["end"] == pytest.approx(0.7, abs=2e-3)
    best = torch.tensor([0.0, 2, 4, 6]).softmax(0)[-1].item()
    assert timeline[1]["top"][0] == {
        "label": 3,
        "name": "four",
        "score": pytest.approx(best, abs=1e-4),
    }
    assert "0.50 to 0.70 s  86.5% four" in cuboid(*words).stdout


def test_a_timeline_spreads_a_clip_over_each_stretch(cuboid, tmp_path):
    video = write_video(tmp_path / "v.mkv", counting_frames(24))
    words = [means_model(tmp_path), video, *RAW, "--interval=spread", "--every=0.4"]
    timeline = cuboid.json("classify", *words)["timeline"]
    assert [(each["start"], each["end"]) for each in timeline] == [(0, 0.3), (0.4, 0.7)]
    best = torch.tensor([0.0, 3, 6, 9]).softmax(0)[-1].item()
    assert [each["top"][0]["score"] for each in timeline] == pytest.approx([best] * 2, abs=1e-4)


def test_a_timeline_takes_constant_memory(cuboid, tmp_path):
    model = means_model(tmp_path, side=112)

    def peak_kib(seconds):
        ffmpeg("-f", "lavfi", "-i", f"color=red:32x32:30:{seconds}", tmp_path / "v.mkv")
        measure = ["/usr/bin/time", "-f", "%M", "-o", tmp_path / "kib", cuboid.program]
        words = ["classify", model, tmp_path / "v.mkv", "--every=0.1", *TORCHVISION]
        subprocess.run([*measure, *words], check=True, capture_output=True)
        return int((tmp_path / "kib").read_text())

    assert peak_kib(120) < peak_kib(5) + 8000  # all the frames would take 230 MB


def test_a_short_video_is_padded_with_a_warning(cuboid, tmp_path):
    video = write_video(tmp_path / "v.mkv", counting_frames(3))
    assert frames_shown(cuboid, video, "--clips=1")[0] == [[0, 2, 2, 2]]
    assert frames_shown(cuboid, video, "--clips=1", "--preset=mmaction2")[0] == [[0, 2, 1, 0]]
    for flags in ([], ["--every=1"]):
        assert "padded" in cuboid("classify", "means.onnx", video, "-q", *RAW, *flags).stderr


def test_bad_input(cuboid, tmp_path):
    video = write_video(tmp_path / "v.mkv", counting_frames(9))
    words = ["classify", means_model(tmp_path), *RAW]
    cuboid.refuses(*words, video, saying=["ffmpeg", "install"], env={"PATH": "/nowhere"})
    cuboid.refuses(*words, "absent.mp4", saying=["absent.mp4", "No such file"])
    ffmpeg("-f", "lavfi", "-i", "sine", "-t", 0.1, tmp_path / "sound.wav")
    ffmpeg("-i", video, "-frames:v", 0, tmp_path / "none.avi")
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    for name in ("sound.wav", "none.avi", "empty.mp4", "text.mp4"):
        for flags in ([], ["--every=1"]):
            cuboid.refuses(*words, name, *flags, saying=[name, "no frames"])
    (tmp_path / "names.txt").write_text("one\ntwo\n")
    cuboid.refuses(*words, video, "--labels=names.txt", saying=["2 names", "4 classes"])
    cuboid.refuses(*words, video, "--frames=5", saying=["[1,3,5,8,8]", "--shape"])


@pytest.mark.parametrize(
    ("interval", "frames_apart", "crops"), [(1, 1, 1), (2, 1, 3), (1, 1.5, 1), (1, 11, 1)]
)
def test_a_timeline_scores_each_clip_as_by_itself(cuboid, tmp_path, interval, frames_apart, crops):
    torch.manual_seed(0)
    layers = [torch.nn.Conv3d(3, 8, 3), torch.nn.ReLU(), torch.nn.Conv3d(8, 5, 3, (2, 1, 1))]
    network = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool3d(1), torch.nn.Flatten())
    length = 16 if frames_apart < 11 else 6
    model = export(network, tmp_path / "net.onnx", (1, 3, length, 16, 16), open_axes=[0])
    frames = noise_frames(44, 16, 24)
    video = write_video(tmp_path / "v.mkv", frames, rate=25)
    flags = [f"--interval={interval}", f"--every={frames_apart / 25}", f"--crops={crops}"]
    done = cuboid("classify", model, video, *RAW, "--scale=16", "--json", *flags)
    assert ("share their work" in done.stderr) == (frames_apart < 11)
    report = json.loads(done.stdout)
    assert report["frames"] == 44
    assert len(report["timeline"]) > 3
    for entry in report["timeline"]:
        numbers = round(entry["start"] * 25 + 0.25) + interval * np.arange(length)
        clip = torch.from_numpy(frames[numbers.clip(0, 43)]).permute(3, 0, 1, 2) / 16
        views = torch.stack([clip[..., left : left + 16] for left in (4, 0, 8)[:crops]])
        wanted = network(views).detach().softmax(1).mean(0)
        got = [each["score"] for each in sorted(entry["top"], key=lambda each: each["label"])]
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_timeline_follows_the_frames_and_not_the_containers_list(cuboid, tmp_path):
    """The list also has the frames that an edit has cut off, and those lie further apart."""
    late = "setpts=N+min(N\\,19)*3"
    words = ["-vf", late, "-fps_mode", "passthrough", "-c:v", "mpeg4", "-g", 200, "-q:v", 1]
    whole = write_video(tmp_path / "whole.mp4", counting_frames(150), *words)
    ffmpeg("-ss", 3, "-i", whole, "-c", "copy", tmp_path / "cut.mp4")
    ffmpeg("-i", tmp_path / "cut.mp4", "-c:v", "ffv1", tmp_path / "plain.mkv")
    cut, plain = (
        cuboid.json("classify", means_model(tmp_path), video, *RAW, "--every=1")
        for video in ("cut.mp4", "plain.mkv")
    )
    assert (cut["frames"], cut["clips"]) == (plain["frames"], 4)
    assert [each["top"] for each in cut["timeline"]] == [each["top"] for each in plain["timeline"]]
