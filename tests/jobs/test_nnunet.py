"""`segment --plans` against nnU-Net's own predictor."""

import functools
import importlib
import json
import pkgutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from small_networks import export, load, save, segmenter, smooth_volume

pytest.importorskip("nnunetv2")
from nnunetv2.inference import predict_from_raw_data
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training import nnUNetTrainer as trainers
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

RESULTS = "nnUNetTrainer__nnUNetPlans__3d_fullres"
LABELS = {"labels": {"background": 0, "liver": 1, "spleen": 2, "kidney": 3}}
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "active": 3},
    "regions_class_order": [1, 2, 3],
}


def plans_for(schemes, spacing, patch, transpose=(0, 1, 2), reader="SimpleITKIO"):
    def resampling(what, order):
        settings = {"is_seg": what == "seg", "order": order, "order_z": 0, "force_separate_z": None}
        key = f"resampling_fn_{what}"
        return {key: "resample_data_or_seg_to_shape", f"{key}_kwargs": settings}

    figures = {"mean": 90.5, "std": 77.25, "percentile_00_5": -120.0, "percentile_99_5": 410.0}
    base = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": [4, 4, 4],
        "spacing": spacing,
        "normalization_schemes": [f"{scheme.rstrip('*')}Normalization" for scheme in schemes],
        "use_mask_for_norm": [scheme.endswith("*") for scheme in schemes],
        "architecture": {},
        **resampling("data", 3),
        **resampling("seg", 1),
        **resampling("probabilities", 1),
    }
    return {
        "plans_name": "nnUNetPlans",
        "image_reader_writer": reader,
        "transpose_forward": list(transpose),
        "transpose_backward": np.argsort(transpose).tolist(),
        "configurations": {
            "base": base,
            "3d_fullres": {"inherits_from": "base", "patch_size": patch},
        },
        "foreground_intensity_properties_per_channel": {
            str(i): figures for i in range(len(schemes))
        },
    }


def write_plans(folder, plans, dataset=LABELS):
    folder.mkdir(exist_ok=True)
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))


@pytest.fixture(autouse=True)
def sums_in_float32(monkeypatch):
    """In nnU-Net's float16, the weights near a window's edges are mostly rounding."""
    weights = functools.partial(predict_from_raw_data.compute_gaussian, dtype=torch.float32)
    monkeypatch.setattr(predict_from_raw_data, "compute_gaussian", weights)
    monkeypatch.setattr(torch, "half", torch.float32)


def predict(plans, dataset, network, paths, output, axes=None):
    """Writes nnU-Net's labels, and returns its prepared tensor and its probabilities."""
    manager = PlansManager(plans)
    configuration = manager.get_configuration("3d_fullres")
    predictor = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    axes = tuple(range(len(configuration.patch_size))) if axes is None else axes
    predictor.manual_initialization(
        network, manager, configuration, [network.state_dict()], dataset, "nnUNetTrainer", axes
    )
    files = manager.image_reader_writer_class()
    voxels, facts = files.read_images([str(path) for path in paths])
    preprocessor = configuration.preprocessor_class(verbose=False)
    prepared = preprocessor.run_case_npy(voxels, None, dict(facts), manager, configuration, dataset)
    labels, probabilities = predictor.predict_single_npy_array(voxels, facts, None, None, True)
    files.write_seg(labels, str(output), facts)
    return prepared[0], probabilities


CASES = {
    "odd_sizes": ((0.8, 1.1, 1.3), plans_for(["CT"], [1.0, 1.0, 1.0], [12, 16, 10]), LABELS),
    "thick_slices": ((0.8, 0.8, 5), plans_for(["ZScore"], [2.5, 1.1, 1.1], [9, 16, 12]), LABELS),
    "thick_and_transposed": (
        (0.9, 4.5, 0.8),
        plans_for(["ZScore*", "RescaleTo01"], [3.0, 0.7, 1.2], [8, 16, 12], (1, 2, 0)),
        REGIONS,
    ),
    "thick_target": ((1, 1, 1.5), plans_for(["No"], [1.0, 4.0, 1.1], [12, 6, 12]), LABELS),
    "reoriented": (
        (-1.2, -0.9, 1),
        plans_for(["CT"], [1.0, 1.0, 1.0], [12, 16, 10], reader="NibabelIOWithReorient"),
        LABELS,
    ),
    "slice_by_slice": ((0.8, 0.9, 4), plans_for(["ZScore"], [1.0, 1.0], [16, 12]), LABELS),
}


@pytest.mark.parametrize("name", CASES)
def test_a_whole_plan(cuboid, tmp_path, device, name):
    spacing, plans, dataset = CASES[name]
    patch = plans["configurations"]["3d_fullres"]["patch_size"]
    channels = len(plans["configurations"]["base"]["normalization_schemes"])
    dataset = {
        **dataset,
        "file_ending": ".nii.gz",
        "channel_names": dict.fromkeys(range(channels), ""),
    }
    paths = []
    for channel in range(channels):
        voxels = smooth_volume((31, 27, 15), channel)
        voxels[:3] = voxels[:, -2:] = voxels[:12, :9] = voxels[20:24, 10:14, 5:8] = 0
        paths.append(save(tmp_path / f"case_{channel:04}.nii.gz", voxels, spacing))
    network = segmenter(channels, 3 if "regions_class_order" in dataset else 4, rank=len(patch))
    model = export(network, tmp_path / "net.onnx", (1, channels, *patch))
    write_plans(tmp_path / RESULTS, plans, dataset)
    prepared, probabilities = predict(plans, dataset, network, paths, tmp_path / "theirs.nii.gz")

    files = ["-o", "ours.nii.gz", "--dump-prepared=p.npy", "--logits=s.npy"]
    report = cuboid.json("segment", model, *paths, f"--plans={RESULTS}/plans.json", *files, device)
    scale = np.abs(prepared).max()
    np.testing.assert_allclose(np.load(tmp_path / "p.npy")[0], prepared, atol=1e-5 * scale)
    assert np.sum(load(tmp_path / "ours.nii.gz") != load(tmp_path / "theirs.nii.gz")) <= 1
    if dataset["labels"] == LABELS["labels"]:
        assert [label["name"] for label in report["labels"]][:2] == ["background", "liver"]
    if name in ("odd_sizes", "thick_slices"):
        ours = torch.from_numpy(np.load(tmp_path / "s.npy")).softmax(0).numpy()
        assert np.abs(ours - probabilities).max() < 1e-4


@pytest.mark.parametrize(
    "change, words",
    [
        ({"resampling_fn_data": "resample_torch_fornnunet"}, ["different rules"]),
        ({"resampling_fn_data_kwargs": {"order": 1}}, ["order", "only 3"]),
        ({"normalization_schemes": ["Mine"]}, ["Mine"]),
        ({"patch_size": "big"}, ["not as nnU-Net writes"]),
        ({"inherits_from": "3d_fullres"}, ["circle"]),
        ({"inherits_from": "gone"}, ["gone", "--configuration"]),
    ],
)
def test_plans_that_cannot_be_followed_are_refused(cuboid, tmp_path, change, words):
    plans = plans_for(["CT"], [1.0, 1.0, 1.0], [4, 4, 4])
    plans["configurations"]["3d_fullres"].update(change)
    write_plans(tmp_path / RESULTS, plans)
    model = export(segmenter(), tmp_path / "net.onnx", (1, 1, 4, 4, 4))
    scan = save(tmp_path / "scan.nii", smooth_volume((5, 6, 7)))
    cuboid.refuses(
        "segment",
        model,
        scan,
        "-o",
        "l.nii",
        f"--plans={RESULTS}/plans.json",
        saying=["plans.json", *words],
    )


@pytest.fixture
def in_folder(cuboid, tmp_path):
    """The words that segment a scan with plans in a folder of this name."""
    save(tmp_path / "scan.nii", smooth_volume((9, 8, 7)))

    def words(name, patch=(4, 4, 4), classes=4):
        plans = plans_for(["CT"], [1.0] * len(patch), patch)
        plans["configurations"]["3d_lowres"] = {"inherits_from": "3d_fullres", "spacing": [2, 2, 2]}
        write_plans(tmp_path / name, plans)
        model = tmp_path / f"{len(patch)}d_{classes}.onnx"
        if not model.exists():
            export(segmenter(classes=classes, rank=len(patch)), model, (1, 1, *patch))
        flags = [f"--plans={name}/plans.json", "--device=cpu", "--no-tune"]
        return ["segment", model, "scan.nii", "-o", "l.nii", *flags]

    return words


def test_the_configuration_is_the_folders_or_is_asked_for(cuboid, tmp_path, in_folder):
    def prepared_shape(*words):
        cuboid(*words, "--dump-prepared=p.npy")
        return np.load(tmp_path / "p.npy").shape[2:]

    assert prepared_shape(*in_folder(RESULTS)) == (7, 8, 9)
    assert prepared_shape(*in_folder("nnUNetTrainer__My__Plans__3d_lowres")) == (4, 4, 4)
    copied = in_folder("copied")
    cuboid.refuses(*copied, "--mirror", saying=["--configuration", "3d_lowres"])
    cuboid.refuses(*copied, "--configuration=3d_lowres", saying=["--mirror=false"])
    assert prepared_shape(*copied, "--configuration=3d_lowres", "--mirror") == (4, 4, 4)


def mirrors_of_trainers(rank):
    """As each of nnU-Net's convolutional trainers would save them in its checkpoints."""
    package = f"{trainers.__name__}.variants"
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        for name, kind in vars(importlib.import_module(module.name)).items():
            if name.startswith("nnUNetTrainer") and isinstance(kind, type):
                trainer = object.__new__(kind)
                trainer.configuration_manager = SimpleNamespace(patch_size=[32] * rank)
                trainer.print_to_log_file = lambda *_: None
                trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
                yield name, trainer.inference_allowed_mirroring_axes or ()


@pytest.mark.parametrize("rank", [2, 3])
def test_each_trainer_is_mirrored_as_it_was_trained(cuboid, in_folder, rank):
    expected = {name: 2 ** len(axes) for name, axes in mirrors_of_trainers(rank)}
    assert len(expected) > 40 and set(expected.values()) == {1, 2 ** (rank - 1), 2**rank}
    for name, runs in expected.items():
        report = cuboid.json(*in_folder(f"{name}__nnUNetPlans__3d_fullres", (4,) * rank))
        assert report["runs"] == runs * report["windows"], name


def test_mirroring_stays_within_the_trainers_axes(cuboid, in_folder):
    words = in_folder("nnUNetTrainer_onlyMirror01__nnUNetPlans__3d_fullres")
    cuboid.refuses(*words, "--mirror=0,2", saying=["axis 2", "not trained"])
    cuboid("build", words[1], "-o", "net.engine", *words[5:])
    for flag, runs in {"--mirror": 4, "--mirror=1": 2, "--mirror=false": 1}.items():
        report = cuboid.json("segment", "net.engine", *words[2:5], flag)
        assert report["runs"] == runs * report["windows"]
    cuboid.refuses(*in_folder("nnUNetTrainerMine__nnUNetPlans__3d_fullres"), saying=["--mirror"])


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_2d_model_counts_its_own_axes(cuboid, tmp_path, in_folder, axes):
    words = in_folder(RESULTS, (4, 4))
    plans = json.loads((tmp_path / RESULTS / "plans.json").read_text())
    dataset = {**LABELS, "file_ending": ".nii", "channel_names": {0: ""}}
    scans = [tmp_path / "scan.nii"]
    predict(plans, dataset, segmenter(rank=2), scans, tmp_path / "theirs.nii", axes)
    cuboid(*words, f"--mirror={','.join(map(str, axes))}")
    np.testing.assert_array_equal(load(tmp_path / "l.nii"), load(tmp_path / "theirs.nii"))
    cuboid.refuses(*words, "--mirror=0,2", saying=["2-D"])


@pytest.mark.parametrize("classes", [3, 7])
def test_a_model_of_another_data_set_is_refused(cuboid, in_folder, classes):
    cuboid.refuses(*in_folder(RESULTS, classes=classes), saying=[f"{classes} classes", "4 names"])


def test_a_second_channel_is_not_taken_for_another_scan(cuboid, tmp_path, in_folder):
    model = in_folder(RESULTS)[1]
    (tmp_path / "in").mkdir()
    for name in ("a_0000", "a_0001", "b_0000"):
        save(tmp_path / "in" / f"{name}.nii", smooth_volume((5, 6, 7)))
    report = cuboid.json("segment", model, "in", "-o", "out", "--plans", RESULTS, status=1)
    assert [case["output"] for case in report["cases"]] == ["out/b.nii.gz"]
    assert "1 channel" in report["failures"][0]["error"]
