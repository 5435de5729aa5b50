"""Where `classify` gets its steps from, and the inputs that it can fill."""

import json

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image
from videos import (
    LEVELS,
    LOGITS,
    RAW,
    colours_model,
    counting_frames,
    given,
    noise_frames,
    reducer,
    write_video,
)

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


@pytest.fixture
def frames(tmp_path):
    frames = noise_frames(2, 45, 70)
    write_video(tmp_path / "v.mkv", frames)
    return frames


def steps(report):
    return {each["step"]: each["what"] for each in report["applied"]}


def test_no_step_is_guessed(cuboid, tmp_path, frames):
    words = ["classify", colours_model(tmp_path), "v.mkv"]
    cuboid.refuses(*words, saying=["--preset", "torchvision-mvit", "raw", "--mean"])
    needed = ["--interval=1", "--resize=8", *LEVELS]
    for flag in needed:
        others = [each for each in needed if each != flag]
        cuboid.refuses(*words, *others, saying=["add the steps: " + flag.partition("=")[0]])
    assert cuboid.json(*words, *needed)["top"] == cuboid.json(*words, "--preset=raw")["top"]
    (tmp_path / "preprocessor_config.json").write_text("{}")
    cuboid.refuses(*words, saying=[f"--preset {tmp_path}/preprocessor_config.json"])
    reducer(tmp_path / "colours.onnx", [(1, 3, "t", "h", "w")], (2, 3, 4), softmax=True)
    cuboid.refuses(*words, "--preset=raw", saying=["--frames N, --crop HxW"])


@pytest.mark.parametrize(
    "name, weights", [("mvit", "MViT_V2_S_Weights"), ("swin", "Swin3D_T_Weights")]
)
def test_torchvisions_transformers_get_their_own_steps(cuboid, tmp_path, frames, name, weights):
    import torch
    import torchvision

    model = colours_model(tmp_path, 224)
    clips, _ = given(cuboid, model, "v.mkv", f"--preset=torchvision-{name}", "--fps=0", "--clips=1")
    prepare = getattr(torchvision.models.video, weights).DEFAULT.transforms()
    levels = (clips[0] - prepare(torch.tensor(frames).permute(0, 3, 1, 2)).numpy()) * 255 * 0.225
    assert np.abs(levels).max() < 1.1 and np.abs(levels).mean() < 0.01


@pytest.mark.parametrize("preset", ["torchvision", "mmaction2-c3d", "pyslowfast", "raw"])
def test_a_small_model_sees_the_whole_picture(cuboid, tmp_path, preset):
    red = np.tile(np.uint8([255, 0, 0]), (2, 240, 320, 1))
    red[:, 84:156, 112:208] = 0, 0, 255
    write_video(tmp_path / "v.mkv", red)
    flags = [f"--preset={preset}", "--crops=1", "--clips=1", *LEVELS]
    clips, _ = given(cuboid, colours_model(tmp_path, 32), "v.mkv", *flags)
    assert 0.1 < clips[0, 2].mean() / 255 < 0.18


def test_a_preset_that_does_not_suit_the_model_is_refused(cuboid, tmp_path, frames):
    words = ["classify", colours_model(tmp_path, 224), "v.mkv"]
    cuboid.refuses(*words, "--preset=torchvision", saying=["torchvision-mvit", "--resize 256x342"])
    assert (
        "256x342"
        in steps(cuboid.json(*words, "--preset=torchvision", "--resize=256x342"))["resize"]
    )
    assert (
        "short side to 256"
        in steps(cuboid.json(*words, "--preset=mmaction2", "--clips=1"))["resize"]
    )
    colours_model(tmp_path, 16, 64)
    cuboid.refuses(*words, "--preset=mmaction2", saying=["--resize 16x64"])


def test_an_engine_keeps_its_recipe_and_labels(cuboid, tmp_path, frames):
    (tmp_path / "names.txt").write_text("1 red\n2 green\n3 blue\n")
    flags = ["--preset=mmaction2-c3d", "--bgr", "--std=30", "--labels=names.txt", "--device=cpu"]
    expected = cuboid.json("classify", colours_model(tmp_path), "v.mkv", *flags)
    assert {each["label"]: each["name"] for each in expected["top"]} == {
        0: "red",
        1: "green",
        2: "blue",
    }
    cuboid("build", "colours.onnx", "-o", "a.engine", *flags)
    assert "--preset=mmaction2-c3d" in cuboid("inspect", "a.engine", "--device=cpu").stdout
    cuboid("build", "a.engine", "-o", "b.engine", "--device=cpu")
    (tmp_path / "names.txt").unlink()
    for engine in ("a.engine", "b.engine"):
        assert cuboid.json("classify", engine, "v.mkv", "--device=cpu") == expected
    changed = steps(cuboid.json("classify", "a.engine", "v.mkv", "--mean=1"))
    assert changed["levels"] == "BGR, divided by 1, less 1,1,1, divided by 30,30,30"
    replaced = steps(cuboid.json("classify", "a.engine", "v.mkv", "--preset=raw"))
    assert replaced["levels"] == "RGB, divided by 1, less 0,0,0, divided by 1,1,1"


def test_build_refuses_what_classify_would(cuboid, tmp_path):
    words = ["build", colours_model(tmp_path), "-o", "a.engine", "--device=cpu"]
    (tmp_path / "names.txt").write_text("red\ngreen\n")
    cuboid.refuses(*words, "--mean=0", saying=["--preset", "--std"])
    cuboid.refuses(*words, "--preset=raw", "--labels=names.txt", saying=["3 classes"])
    cuboid(*words)
    cuboid.refuses("classify", "a.engine", "v.mkv", saying=["--preset"])


def test_a_recipe_file_holds_steps(cuboid, tmp_path, frames):
    words = ["classify", colours_model(tmp_path), "v.mkv", "--recipe=r.json"]
    (tmp_path / "r.json").write_text('{"clip": {"preset": "raw", "mean": [1, 2, 3]}}')
    assert "less 1,2,3" in steps(cuboid.json(*words))["levels"]
    (tmp_path / "r.json").write_text('{"clip": {"preset": "raw", "means": 1}}')
    cuboid.refuses(*words, saying=['"means"'])


def pillow(frames, size, crop, resample):
    top, left = (size[0] - crop) // 2, (size[1] - crop) // 2
    resized = np.stack([Image.fromarray(each).resize(size[::-1], resample) for each in frames])
    return resized[:, top : top + crop, left : left + crop].astype("f8")


SIZES = {"size": {"shortest_edge": 18}, "crop_size": {"height": 15, "width": 15}}
VIDEOMAE = {"image_processor_type": "VideoMAEImageProcessor", **SIZES}
VIVIT = {"image_processor_type": "VivitImageProcessor", **SIZES, "do_zero_centering": True}


def imagenet(x):
    return (x / 255 - IMAGENET["image_mean"]) / IMAGENET["image_std"]


@pytest.mark.parametrize(
    "config, size, resample, levels",
    [
        (VIDEOMAE, (18, 28), 2, lambda x: x / 127.5 - 1),
        ({**VIDEOMAE, **IMAGENET, "size": {"height": 60, "width": 20}}, (60, 20), 2, imagenet),
        (
            {**VIDEOMAE, "do_rescale": False, "do_normalize": False, "resample": 3},
            (18, 28),
            3,
            lambda x: x,
        ),
        (
            {**VIDEOMAE, "do_center_crop": False, "size": [15, 15], "crop_size": 224},
            (15, 15),
            2,
            lambda x: x / 127.5 - 1,
        ),
        (
            {
                "feature_extractor_type": "VideoMAEFeatureExtractor",
                "size": 15,
                "crop_size": 15,
                **IMAGENET,
            },
            (15, 23),
            2,
            imagenet,
        ),
        (
            {"video_processor": {"video_processor_type": "TimesformerVideoProcessor", **SIZES}},
            (18, 28),
            2,
            imagenet,
        ),
        (VIVIT, (18, 28), 2, lambda x: (x / 127.5 - 1.5) / 0.5),
        ({**VIVIT, "do_normalize": False}, (18, 28), 2, lambda x: x / 127.5 - 1),
        (
            {"image_processor_type": "CLIPImageProcessor", **SIZES, **IMAGENET},
            (18, 28),
            3,
            imagenet,
        ),
        (
            {"video_processor_type": "VJEPA2VideoProcessor", **SIZES, "do_pad": None},
            (17, 26),
            2,
            imagenet,
        ),
    ],
)
def test_transformers_files(cuboid, tmp_path, frames, config, size, resample, levels):
    (tmp_path / "p.json").write_text(json.dumps(config))
    model = reducer(tmp_path / "m.onnx", [(1, 2, 3, 15, 15)], (1, 3, 4), softmax=True)
    cuboid("build", model, "-o", "a.engine", "--preset=p.json", "--device=cpu")
    (tmp_path / "p.json").unlink()
    clips, _ = given(cuboid, "a.engine", "v.mkv", "--device=cpu")
    errors = np.abs(np.moveaxis(clips[0], 1, -1) - levels(pillow(frames, size, 15, resample)))
    errors /= np.subtract(levels(np.ones(3)), levels(np.zeros(3)))
    assert errors.max() < 1.01 and errors.mean() < 0.01


@pytest.mark.parametrize(
    "config, cause",
    [
        ({"model_type": "videomae"}, "not its config.json"),
        ([], "no processor"),
        ({**VIDEOMAE, "image_processor_type": "OtherImageProcessor"}, "OtherImageProcessor"),
        ({**VIDEOMAE, "do_resize": False}, "does not resize"),
        ({**VIDEOMAE, "do_center_crop": False}, "does not crop"),
        ({**VIDEOMAE, "do_flip_channel_order": True}, "do_flip_channel_order"),
        ({**VIDEOMAE, "size": 14}, "pads"),
        ({**VIDEOMAE, "size": {"shortest_edge": 18, "longest_edge": 20}}, '"size"'),
        ({**VIDEOMAE, "resample": 1}, '"resample"'),
        ({**VIDEOMAE, "image_std": [1, 0, 1]}, "above 0"),
        ({**VIDEOMAE, "image_mean": "0.5"}, '"image_mean"'),
        ({**VIDEOMAE, "do_sample_frames": True, "fps": 2}, '"fps"'),
    ],
)
def test_steps_that_cannot_be_followed_are_refused(cuboid, tmp_path, config, cause):
    (tmp_path / "p.json").write_text(json.dumps(config))
    words = ["classify", colours_model(tmp_path, 15), "v.mkv", "--preset=p.json"]
    cuboid.refuses(*words, saying=["p.json", cause])


@pytest.mark.parametrize("kind", [TensorProto.FLOAT, TensorProto.UINT8])
@pytest.mark.parametrize("layout", ["NCTHW", "NTCHW", "NTHWC", "NVCTHW", "NVTHWC"])
def test_layouts(cuboid, tmp_path, layout, kind):
    frames = noise_frames(4, 6, 8)
    clip = np.einsum(f"NVTHWC->{layout}", frames[None, None])
    axes = [i for i, letter in enumerate(layout) if letter not in "NC"]
    model = reducer(tmp_path / "m.onnx", [clip.shape], axes, kind)
    video = write_video(tmp_path / "v.mkv", frames)
    clips, report = given(cuboid, model, video, *RAW, "--clips=1", "--resize=6x8")
    np.testing.assert_array_equal(clips, clip)
    np.testing.assert_allclose(report["logits"], frames.mean((0, 1, 2)), rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 3, 3, 8, 8), ("n", "t", "c", "h", "w")])
def test_an_ambiguous_layout_is_asked_about(cuboid, tmp_path, shape):
    frames = noise_frames(3, 8, 8)
    words = [
        reducer(tmp_path / "m.onnx", [shape], (1, 3, 4)),
        write_video(tmp_path / "v.mkv", frames),
    ]
    words += [*RAW, "--frames=3", "--crop=8", "--clips=1"]
    cuboid.refuses("classify", *words, saying=["--layout NCTHW or --layout NTCHW"])
    clips, _ = given(cuboid, *words, "--layout=btchw")
    np.testing.assert_array_equal(clips[0], np.moveaxis(frames, -1, 1))


@pytest.mark.parametrize(
    "shapes, flags, cause",
    [
        ([(1, 1, 4, 8, 8)], [], "[batch, 3, frames, height, width]"),
        ([(1, 3, 4, 8, 8)], ["--layout=NTCHW"], "cannot be NTCHW"),
        ([(1, 3, 4, 8, 8)] * 2, [], "SlowFast"),
        ([(1, 3, "a", 8, 8), (1, 3, "b", 8, 8)], ["--frames=4"], "--shape"),
    ],
)
def test_other_inputs_are_refused(cuboid, tmp_path, shapes, flags, cause):
    model = reducer(tmp_path / "m.onnx", shapes, (1, 3, 4))
    cuboid.refuses("classify", model, "v.mkv", *RAW, *flags, saying=[cause])


def test_bytes_are_never_normalised(cuboid, tmp_path):
    frames = noise_frames(2, 8, 8)
    model = reducer(tmp_path / "m.onnx", [(1, 2, 8, 8, 3)], (1, 2, 3), TensorProto.UINT8)
    words = [model, write_video(tmp_path / "v.mkv", frames), *LOGITS, "--interval=1", "--resize=8"]
    for flags in ([], ["--preset=torchvision"]):
        np.testing.assert_array_equal(given(cuboid, *words, *flags)[0][0], frames)
    cuboid.refuses("classify", *words, "--scale=255", saying=["uint8", "--scale 1"])


@pytest.mark.parametrize("axes", [(1, 2, 4, 5), (2, 4, 5)], ids=["one_row", "a_row_each"])
@pytest.mark.parametrize("flags, clips", [([], 4), (["--clips=2"], 2), (["--clips=8"], 8)])
def test_a_fixed_count_of_views(cuboid, tmp_path, axes, flags, clips):
    model = reducer(tmp_path / "m.onnx", [(1, 4, 3, 2, 8, 8)], axes)
    video = write_video(tmp_path / "v.mkv", counting_frames(30))
    report = cuboid.json("classify", model, video, *RAW, *flags)
    assert report["clips"] == clips
    np.testing.assert_allclose(report["logits"], np.mean(report["sampled"], 0), atol=1e-4)


def test_views_that_cannot_fill_the_model_evenly_are_refused(cuboid, tmp_path):
    model = reducer(tmp_path / "m.onnx", [(1, 4, 3, 2, 8, 8)], (1, 2, 4, 5))
    video = write_video(tmp_path / "v.mkv", counting_frames(30))
    cuboid.refuses("classify", model, video, *RAW, "--clips=3", "-q", saying=["4 views", "--clips"])
