"""`cuboid.monai` and then `segment`, against MONAI itself."""

import dataclasses
import json
import os
import shlex
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import torch
from bundles import (
    ARGMAX,
    CROP,
    HALF,
    OTHERS,
    SIGMOID,
    SOFTMAX,
    ZOO,
    Design,
    after,
    ct,
    inverted,
    loaded,
    monai_labels,
    spacing,
    step,
    windows,
    write_bundle,
    write_scans,
)

from cuboid import CuboidWarning, FileError, InvalidError, UnsupportedError
from cuboid.monai import build as build_bundle
from cuboid.monai.__main__ import main

DESIGNS = ZOO | OTHERS
SAMPLE = ["children", "whole_body", "brain_tumour", "prostate", "three_phases", *OTHERS]
ALL = pytest.mark.skipif(not os.getenv("CUBOID_ALL_BUNDLES"), reason="needs CUBOID_ALL_BUNDLES=1")


@pytest.fixture(autouse=True)
def by_tracer(monkeypatch):
    """PyTorch's newer exporter takes seconds for each network."""
    if not os.getenv("CUBOID_ALL_BUNDLES"):
        monkeypatch.setitem(sys.modules, "onnxscript", None)


def labels_of(cuboid, scans, *flags):
    cuboid("segment", "net.engine", *scans, "-o", "labels.nii", *flags)
    return np.asarray(nibabel.load(cuboid.folder / "labels.nii").dataobj)


def check_agreement(cuboid, design, device):
    scans = write_scans(cuboid.folder, design)
    expected = monai_labels(write_bundle(cuboid.folder / "bundle", design), scans)
    where = device.partition("=")[2]
    build_bundle(cuboid.folder / "bundle", cuboid.folder / "net.engine", device=where, tune=False)
    assert np.unique(expected, return_counts=True)[1].max() < 0.95 * expected.size
    share = np.mean(labels_of(cuboid, scans, device) == expected)
    print(f"{share:.4%} agree")
    assert share >= 0.9995


@pytest.mark.parametrize(
    "name", [name if name in SAMPLE else pytest.param(name, marks=ALL) for name in DESIGNS]
)
def test_labels_are_monais(cuboid, device, name):
    check_agreement(cuboid, DESIGNS[name], device)


def dints():
    space = {"num_blocks": 2, "num_depths": 2, "channel_mul": 0.25, "use_downsample": True}
    code = ["$np.ones((2, 4), int)", "$np.ones((2, 4), int)"]
    return {
        "dints_space": {"_target_": "TopologyInstance", "arch_code": code, **space},
        "num_classes": 4,
        "node_a": "$torch.ones(3, 2)",
    }


NETWORKS = {
    "UNet": {"spatial_dims": 3, "channels": [4, 8, 8], "strides": [2, 2], "num_res_units": 2},
    "SegResNet": {"blocks_down": [1, 2], "blocks_up": [1], "dropout_prob": 0.2},
    "DynUNet": {
        "spatial_dims": 3,
        "kernel_size": [3] * 3,
        "strides": [1, 2, [2, 2, 1]],
        "upsample_kernel_size": [2, [2, 2, 1]],
        "filters": [4, 8, 8],
        "res_block": True,
    },
    "SwinUNETR": {"feature_size": 12, "depths": [1] * 4},
    "DiNTS": dints(),
}


@ALL
@pytest.mark.parametrize("name", [*NETWORKS, "UNet, whole"])
def test_monais_networks(cuboid, device, name):
    kind = name.partition(",")[0]
    network = {"_target_": kind, "in_channels": 1, **NETWORKS[kind]}
    network |= {} if "num_classes" in network else {"out_channels": 4}
    design = ZOO["spleen" if kind == name else "template"]
    if kind == "SwinUNETR":
        design = dataclasses.replace(design, inferer=windows(0.5, (64, 32, 32)))
    check_agreement(cuboid, dataclasses.replace(design, network=network, classes=4), device)


def test_the_line_that_segment_prints_makes_the_engine(cuboid, monkeypatch, capsys):
    design, root = ZOO["spleen"], cuboid.folder / "Ann's bundle"
    scans = write_scans(cuboid.folder, design)
    expected = monai_labels(write_bundle(root, design), scans)
    advice = ["python -m cuboid.monai", "runs the bundle's code"]
    cuboid.refuses("build", root / "models/trained.pt", "-o", "net.engine", saying=advice)
    cuboid.refuses("inspect", root / "configs/inference.json", saying=advice)
    said = cuboid("segment", root.name, *scans, "-o", "labels.nii", status=1).stderr
    line = next(line for line in said.splitlines() if advice[0] in line)
    monkeypatch.chdir(cuboid.folder)
    assert main([*shlex.split(line)[3:], "--device=cpu"]) == 0
    assert "running the code of the bundle" in capsys.readouterr().err
    assert "scripts" not in sys.modules
    assert np.mean(labels_of(cuboid, scans, "--probabilities=p.npy") == expected) >= 0.9995
    np.testing.assert_allclose(np.load("p.npy").sum(0), 1, atol=1e-5)
    words = ["segment", "net.engine", *scans, "-o", "again.nii"]
    assert cuboid.json(*words)["labels"][1]["name"] == "organ 1"
    cuboid.refuses(*words, "--logits=s.npy", saying=["--invert scores"])
    sheared = np.array([[1, 0, 0, 0], [0, 1, 0.4, 0], [0, 0, 2, 0], [0, 0, 0, 1]])
    nibabel.Nifti1Image(nibabel.load(scans[0]).get_fdata(), sheared).to_filename(scans[0])
    cuboid.refuses(*words, saying=["right angles"])
    assert main([root.name, "-o", "other.engine", "--set", "inferrer#overlap=0"]) == 1
    assert 'no item "inferrer#overlap"' in capsys.readouterr().err


def test_fractions_of_labels_are_refused_with_the_way_out(cuboid):
    design, root = ZOO["prostate"], cuboid.folder / "bundle"
    write_bundle(root, dataclasses.replace(design, after=[*design.after[:2], inverted()]))
    argument = "postprocessing::transforms::2::nearest_interp"
    with pytest.raises(UnsupportedError, match=f"--set {argument}=true"):
        build_bundle(root, device="cpu")
    build_bundle(root, cuboid.folder / "net.engine", overrides={argument: True}, device="cpu")
    scans = write_scans(cuboid.folder, design)
    expected = monai_labels(write_bundle(cuboid.folder / "nearest", design), scans)
    assert np.mean(labels_of(cuboid, scans) == expected) >= 0.9995


def test_labels_that_a_bundle_leaves_on_its_grid_get_a_warning(tmp_path):
    write_bundle(tmp_path, Design([*loaded(), spacing(2)], after=[ARGMAX]))
    with pytest.warns(CuboidWarning, match="network's grid"):
        build_bundle(tmp_path, device="cpu")


# fmt: off
REFUSED = [
    (Design([*loaded(), step("Resized", spatial_size=8), step("GaussianSmoothd")]),
     "Resized: a recipe has no such step\n  GaussianSmoothd"),
    (Design([*loaded(), spacing(2) | {"mode": "nearest"}]), "Spacingd: .* mode='nearest'"),
    (Design([*loaded(), spacing(2) | {"diagonal": True}]), "Spacingd: its argument diagonal=True"),
    (Design([*loaded(), CROP | {"k_divisible": 8}]), "CropForegroundd: its argument k_divisible"),
    (Design([*loaded(), CROP | {"select_fn": "$lambda x: x > 9"}]), "argument select_fn"),
    (Design([*loaded(), step("CastToTyped", dtype="$torch.uint8")]), "CastToTyped: .* dtype"),
    (Design(loaded(reader="ITKReader", reverse_indexing=True)), "LoadImaged: .* reverse_indexing"),
    (Design([*loaded(), "$monai.transforms.Flipd('image')"]), "Flipd: an expression"),
    (Design([*loaded(), {"_target_": "scripts.own.Shifted"}]), "Shifted: .* own code"),
    (Design(loaded(), windows(0.5, cval=-1)), "SlidingWindowInferer: its argument cval=-1"),
    (Design(loaded(), windows([0.5, 0, 0])), "its argument overlap"),
    (Design(loaded(), after=[ARGMAX, after("FillHolesd")]), "FillHolesd"),
    (Design(loaded(), after=[ARGMAX | {"to_onehot": 4}]), "AsDiscreted: its argument to_onehot"),
    (Design(loaded(), after=[SOFTMAX]), "no AsDiscreted"),
    (Design(loaded(), after=[SIGMOID, HALF]), "4 masks"),
    (Design(loaded(), after=[SIGMOID, HALF, {"_target_": "scripts.own.Shifted"}]), "own masks"),
    (Design(loaded(), after=[SIGMOID, HALF, after("Lambdad", func="$lambda m: m.sum(0)")]),
     "Lambdad: where masks overlap"),
    (Design([*loaded(), ct(0, 9), CROP], after=[inverted(), SIGMOID, HALF], classes=1),
     "beyond the crop"),
    (Design(loaded(), items={"evaluator": {"_target_": "EnsembleEvaluator"}}), "EnsembleEvaluator"),
]
# fmt: on


@pytest.mark.parametrize("design, saying", REFUSED, ids=[saying[:30] for _, saying in REFUSED])
def test_what_a_recipe_cannot_express_is_named(tmp_path, design, saying):
    write_bundle(tmp_path, design)
    with pytest.raises(UnsupportedError, match=saying):
        build_bundle(tmp_path, tmp_path / "net.engine", device="cpu")
    assert not (tmp_path / "net.engine").exists()


def test_a_config_as_people_write_it(cuboid):
    design = dataclasses.replace(ZOO["spleen"], items={"key": "$monai.utils.CommonKeys.IMAGE"})
    scans = write_scans(cuboid.folder, design)
    expected = monai_labels(write_bundle(cuboid.folder / "bundle", design), scans)
    (cuboid.folder / "bundle/configs/train.json").write_text(json.dumps({"mm": [1.5, 1.5, 2]}))
    saved = after("SaveImaged", output_dir="$@bundle_root + '/eval'", output_dtype="uint8")
    changes = {
        "imports": ["$import ignite"],
        "reading": [step("LoadImageD", ["@key", "label"]), step("AddChanneld", "@key")],
        "rest": [
            step("monai.transforms.Orientationd", axcodes="RAS"),
            step("Spacingd", ["label", "image"], pixdim="%configs/train.json#mm")
            | {"mode": ["nearest", "bilinear"]},
            step("RandFlipd", _disabled_="true"),
            step("AsDiscreted", "label", to_onehot=2),
            {"_target_": "Compose", "transforms": [ct(-57, 164)]},
        ],
        "preprocessing#transforms": "$@reading + @rest",
        "postprocessing#transforms": [*design.after, saved, after("FillHolesd")],
    }
    (cuboid.folder / "more.json").write_text(json.dumps(changes))
    configs = [cuboid.folder / "bundle/configs/inference.json", cuboid.folder / "more.json"]
    build_bundle(
        cuboid.folder / "bundle", cuboid.folder / "net.engine", configs=configs, device="cpu"
    )
    assert np.mean(labels_of(cuboid, scans) == expected) >= 0.9995


def test_no_weight_stays_random(tmp_path):
    write_bundle(tmp_path, Design(loaded()))
    with pytest.raises(InvalidError, match="disabled"):
        build_bundle(tmp_path, overrides={"handlers#0#_disabled_": "$not False"})
    weights = tmp_path / "models" / "trained.pt"
    torch.save(dict([*torch.load(weights).items()][1:]), weights)
    with pytest.raises(InvalidError, match=r"lacks 1 .* 0\.weight"):
        build_bundle(tmp_path)
    weights.unlink()
    with pytest.raises(FileError, match="missing"):
        build_bundle(tmp_path)


def test_importing_it_neither_loads_nor_hides_monai(tmp_path):
    script = """
import importlib.util, sys, cuboid
assert "cuboid.monai" not in sys.modules
import cuboid.monai
assert not {"monai", "torch"} & set(sys.modules)
assert importlib.util.find_spec("monai").origin != cuboid.monai.__file__
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    words = [sys.executable, "-m", "cuboid.monai", "--help"]
    assert "bundle's code" in " ".join(subprocess.check_output(words, text=True).split())
