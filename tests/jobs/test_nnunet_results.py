"""nnU-Net's results folders as models, against nnU-Net's own predictor."""

import json
import os
import pickle
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from small_networks import load, save, smooth_volume

pytest.importorskip("nnunetv2")
from nnunet_folders import REGIONS, edit_checkpoint, nnunet_labels, plans_with, write_results
from nnunetv2.postprocessing import remove_connected_components as postprocessing

pytestmark = pytest.mark.filterwarnings("ignore:Detected old nnU-Net plans")
QUICK = ["--device=cpu", "--no-tune"]


def write_scan(tmp_path, spacing=(0.9, 1.0, 1.2)):
    voxels = smooth_volume((24, 22, 13))
    voxels[:2] = voxels[:11, :8] = voxels[15:18, 12:15, 5:8] = 0
    (tmp_path / "scans").mkdir()
    return save(tmp_path / "scans" / "case_0000.nii.gz", voxels, spacing)


@pytest.fixture
def scan(tmp_path):
    return write_scan(tmp_path)


def assert_alike(ours, theirs, device="--device=cpu"):
    ours, theirs = load(ours), load(theirs)
    assert np.bincount(theirs.ravel()).max() < 0.95 * theirs.size
    assert np.mean(ours != theirs) <= (0.0003 if device == "--device=cpu" else 0.01)


FOLDERS = {
    "folds": {"folds": (0, 1, 3), "mirror": (0, 2)},
    "residual_in_old_plans": {"plans": plans_with(residual=True, old=True), "mirror": None},
    "slices_with_batch_norm": {
        "plans": plans_with((1.1, 1.2), (16, 12)),
        "trainer": "nnUNetTrainerBN",
    },
    "regions_of_fold_all": {"dataset": REGIONS, "folds": ("all",)},
    "unusual_layers": {
        "plans": plans_with(
            conv_bias=False,
            norm_op_kwargs={"eps": 0.1},
            nonlin_kwargs={"negative_slope": 0.3},
            nonlin_first=True,
        )
    },
    "torch_across_thick_slices": {"plans": plans_with((4, 1.1, 1.1), torch_z=False)},
    "torch_within_thick_slices": {"plans": plans_with((4, 1.1, 1.1), torch_z=None)},
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_needs_no_flag(cuboid, tmp_path, scan, device, name):
    folder = write_results(tmp_path, **FOLDERS[name])
    theirs = nnunet_labels(folder, scan, tmp_path / "theirs", FOLDERS[name].get("folds", (0,)))
    report = cuboid.json("segment", folder, "scans", "-o", "ours", device, "--no-tune")
    assert_alike(tmp_path / "ours" / "case.nii.gz", theirs, device)
    assert report["cases"][0]["precision"] == ("fp32" if device == "--device=cpu" else "fp16")


# At twice the scan's spacing, each voxel on a label's border is a tie.
@pytest.mark.parametrize(
    "plans",
    [plans_with(), plans_with((2.4, 2, 1.8)), plans_with((2.4, 2, 1.8), torch_z=False)],
    ids=["usual", "ties", "ties_in_torch"],
)
def test_a_cascade(cuboid, tmp_path, scan, plans):
    first = write_results(tmp_path, plans, configuration="3d_lowres", seed=1)
    second = write_results(tmp_path, plans, configuration="3d_cascade_fullres")
    coarse = nnunet_labels(first, scan, tmp_path / "coarse")
    theirs = nnunet_labels(second, scan, tmp_path / "theirs", previous=coarse.parent)
    cuboid("segment", second, scan, "-o", "whole.nii", *QUICK)
    assert_alike(tmp_path / "whole.nii", theirs)

    cuboid("build", second, "-o", "net.engine", *QUICK)
    cuboid.refuses("bench", "net.engine", saying=["2 networks", "segment"])
    cuboid.refuses("check", second.parent, saying=["several", first.name, second.name])
    shutil.rmtree(first)
    report = cuboid.json("segment", "net.engine", scan, "-o", "plain.nii", "--mirror=false", *QUICK)
    assert report["runs"] == report["windows"]
    cuboid("segment", "net.engine", scan, "-o", "built.nii", *QUICK)
    np.testing.assert_array_equal(load(tmp_path / "built.nii"), load(tmp_path / "whole.nii"))

    words = ["segment", second, "scans", "-o", "ours", *QUICK]
    cuboid.refuses(*words, saying=[first.name, "--previous-labels"])
    cuboid(*words, "--previous-labels=coarse")
    assert_alike(tmp_path / "ours" / "case.nii.gz", theirs)


def test_the_ways_to_name_one_fold(cuboid, tmp_path, scan):
    folder = write_results(tmp_path, folds=(0, 1, "all"))
    theirs = nnunet_labels(folder, scan, tmp_path / "theirs", folds=(1,))
    final = folder / "fold_1" / "checkpoint_final.pth"
    shutil.copy(final, tmp_path / "alone.pth")
    for words in ([folder.parent, "--folds=1"], [final.parent], [final], ["alone.pth"]):
        cuboid("segment", *words, scan, "-o", "l.nii", *QUICK)
        assert_alike(tmp_path / "l.nii", theirs)

    final.rename(final.with_name("checkpoint_best.pth"))
    assert "fold 1 is left out" in cuboid("check", folder).stderr
    cuboid.refuses("check", folder, "--folds=0,1", saying=["fold 1", "checkpoint_best.pth"])
    cuboid.refuses("check", folder, "--folds=2", saying=["no fold 2", "fold_all"])
    cuboid("segment", folder, "--checkpoint=checkpoint_best.pth", scan, "-o", "l.nii", *QUICK)
    assert_alike(tmp_path / "l.nii", theirs)


def test_weights_saved_again_by_their_owner(cuboid, tmp_path, scan):
    """As halves, in views of one storage, transposed, wrapped, and by an unknown trainer."""

    def rounded(checkpoint):
        for values in checkpoint["network_weights"].values():
            values.copy_(values.half())

    def rearranged(checkpoint):
        weights = checkpoint["network_weights"]
        whole = torch.cat([values.transpose(0, -1).flatten() for values in weights.values()]).half()
        pieces = whole.split([values.numel() for values in weights.values()])
        checkpoint["network_weights"] = {
            f"module.{name}": piece.view(values.transpose(0, -1).shape).transpose(0, -1)
            for (name, values), piece in zip(weights.items(), pieces, strict=True)
        }
        checkpoint["trainer_name"] = "MyTrainer"

    folder = write_results(tmp_path)
    edit_checkpoint(folder, rounded)
    theirs = nnunet_labels(folder, scan, tmp_path / "theirs")
    edit_checkpoint(folder, rearranged)
    assert "MyTrainer" in cuboid("segment", folder, scan, "-o", "l.nii", *QUICK).stderr
    assert_alike(tmp_path / "l.nii", theirs)


FIRST = "encoder.stages.0.0.convs.0.conv.weight"


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda weights: weights.update({"gate.weight": torch.ones(3)}), ["gate.weight"]),
        (lambda weights: weights.pop(FIRST), ["lacks", FIRST]),
        (lambda weights: weights.update({FIRST: weights[FIRST][:3]}), [FIRST, "[3,1,1,3,3]"]),
    ],
)
def test_weights_that_do_not_fit_exactly_are_refused(cuboid, tmp_path, change, words):
    folder = write_results(tmp_path, folds=(0, 1))
    edit_checkpoint(folder, lambda checkpoint: change(checkpoint["network_weights"]), fold=1)
    cuboid.refuses("check", folder, saying=["fold_1", "torch.onnx.export", *words])


@pytest.mark.parametrize(
    "old, new",
    [("PlainConvUNet", "MambaUNet"), ("LeakyReLU", "GELU"), ('"n_stages"', '"se": 1, "n_stages"')],
)
def test_other_architectures_are_refused(cuboid, tmp_path, old, new):
    plans = write_results(tmp_path) / "plans.json"
    plans.write_text(plans.read_text().replace(old, new))
    cuboid.refuses("check", plans.parent, saying=["plans.json", new[:4], "torch.onnx.export"])


def test_a_checkpoints_code_is_not_run(cuboid, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    folder = write_results(tmp_path)
    path = edit_checkpoint(folder, lambda checkpoint: checkpoint.update(extra=MakesFolder()))
    assert cuboid.json("check", folder)["supported"]
    assert not (tmp_path / "made").exists()
    torch.load(path, weights_only=False)
    assert (tmp_path / "made").exists()


def test_damaged_checkpoints_and_the_limits(cuboid, tmp_path):
    folder = write_results(tmp_path)
    path = folder / "fold_0" / "checkpoint_final.pth"
    whole = path.read_bytes()
    weight = torch.load(path, weights_only=False)["network_weights"][FIRST].numpy().tobytes()
    for content, words in (
        (whole[:-100], "cut short"),
        (whole.replace(weight, weight[::-1]), "checksum"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ):
        path.write_bytes(content)
        cuboid.refuses("check", folder, saying=["checkpoint_final.pth", words])

    doubled = []
    for _ in range(40):
        doubled = [doubled, doubled]
    for content, words in (
        (b"\x80\x02" + b"N" * 12_000_000, "12000000 opcodes"),
        (pickle.dumps({"trainer_name": doubled}), "16.0 MiB"),
    ):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x/data.pkl", content)
        cuboid.refuses("check", folder, saying=[words])


@pytest.mark.parametrize("protocol", [2, 4])
def test_postprocessing_is_mentioned_and_applied_on_request(cuboid, tmp_path, scan, protocol):
    folder = write_results(tmp_path)
    words = [scan, "-o", "l.nii", *QUICK]
    cuboid.refuses("segment", folder, *words, "--postprocess", saying=["no postprocessing.pkl"])
    steps = (
        [postprocessing.remove_all_but_largest_component_from_segmentation] * 2,
        [{"labels_or_regions": [(np.int64(1), 2), 200]}, {"labels_or_regions": np.uint8(2)}],
    )
    (folder / "crossval_results_folds_0").mkdir()
    file = folder / "crossval_results_folds_0" / "postprocessing.pkl"
    file.write_bytes(pickle.dumps(steps, protocol))
    assert "--postprocess" in cuboid("segment", folder, *words).stderr
    plain = load(tmp_path / "l.nii").copy()
    cleaned = postprocessing.apply_postprocessing(plain, *steps)
    assert np.any(cleaned != plain)
    cuboid("build", folder, "-o", "net.engine", "--postprocess", *QUICK)
    for model, flags, expected in (
        (folder, ["--postprocess"], cleaned),
        ("net.engine", [], cleaned),
        ("net.engine", ["--postprocess=false"], plain),
    ):
        cuboid("segment", model, *words, *flags)
        np.testing.assert_array_equal(load(tmp_path / "l.nii"), expected)
    file.write_bytes(pickle.dumps(([sorted], [{}])))
    cuboid.refuses("segment", folder, *words, f"--postprocess={file}", saying=["sorted"])


def test_a_link_takes_nnunets_command_line(cuboid, tmp_path, scan):
    folder = write_results(tmp_path, folds=(0, 1, 2))
    settings = {"tile_step_size": 0.3, "use_mirroring": False}
    theirs = nnunet_labels(folder, scan, tmp_path / "theirs", (0, 2), **settings)
    link = tmp_path / "nnUNetv2_predict"
    link.symlink_to(cuboid.program)
    env = {**os.environ, "nnUNet_results": str(tmp_path)}
    words = ["-i", "scans", "-o", "ours", "-d", "7", "-c", "3d_fullres", "-device", "cpu"]
    flags = ["-f", "0", "2", "-step_size=0.3", "--disable_tta", "-npp", "1"]
    subprocess.run([link, *words, *flags], cwd=tmp_path, env=env, check=True)
    assert_alike(tmp_path / "ours" / "case.nii.gz", theirs)
    assert json.loads((tmp_path / "ours" / "dataset.json").read_text())["labels"]["liver"] == 1

    cuboid.refuses(link.name, *words, env=env, saying=["no fold 3"])
    cuboid.refuses(link.name, *words, "-tr", "Mine", env=env, saying=["Mine__", folder.name])
    cuboid.refuses(link.name, *words, env={}, saying=["nnUNet_results"])
    cuboid.refuses(link.name, *words, "--fast", env=env, saying=["--fast"], status=2)

    shutil.copy(scan, scan.with_name("other_0000.nii.gz"))
    more = [*words, *flags, "--save_probabilities", "--continue_prediction"]
    cuboid(link.name, *more, "-num_parts", "2", "-part_id", "1", env=env)
    assert [path.name for path in (tmp_path / "ours").glob("*.npz")] == ["other.npz"]
    probabilities = np.load(tmp_path / "ours" / "other.npz")["probabilities"]
    assert np.mean(load(theirs) != probabilities.argmax(0).T) < 0.001
    stamp = (tmp_path / "ours" / "other.nii.gz").stat().st_mtime_ns
    cuboid(link.name, *more, env=env)
    assert (tmp_path / "ours" / "other.nii.gz").stat().st_mtime_ns == stamp


@pytest.mark.parametrize("size", [(12, 16, 8), (60, 16, 8)], ids=["one_window", "several"])
def test_a_window_that_overflows_fp16_is_done_again(cuboid, tmp_path, gpu, size):
    folder = write_results(tmp_path, plans_with((1, 1, 1), scheme="No"), mirror=None)
    voxels = smooth_volume(size).astype(np.float32)
    voxels[:4] *= 1e4
    scan = save(tmp_path / "case_0000.nii.gz", voxels)
    theirs = nnunet_labels(folder, scan, tmp_path / "theirs")
    report = cuboid("segment", folder, scan, "-o", "l.nii", "--device=cuda", "--no-tune").stdout
    assert "1 done again in FP32" in report
    assert_alike(tmp_path / "l.nii", theirs, "--device=cuda")


def test_each_network_of_a_cascade_is_calibrated(cuboid, tmp_path, scan):
    write_results(tmp_path, configuration="3d_lowres", seed=1)
    second = write_results(tmp_path, configuration="3d_cascade_fullres")
    shutil.copy(scan, scan.with_name("other_0000.nii.gz"))
    words = ["build", second, "-o", "e", "--calibration-cache=cache", *QUICK]
    reports = cuboid.json(*words, f"--calibrate={scan.parent}", "--tolerance=0.2")["calibration"]
    assert [bool(each["integer_layers"]) for each in reports] == [True, True]
    cuboid("segment", "e", scan, "-o", "calibrated.nii", *QUICK)
    cuboid("segment", second, scan, "-o", "cached.nii", "--calibration-cache=cache", *QUICK)
    cuboid("segment", second, scan, "-o", "exact.nii", *QUICK)
    found, cached, exact = (load(tmp_path / f"{n}.nii") for n in ("calibrated", "cached", "exact"))
    np.testing.assert_array_equal(found, cached)
    assert 0.9 < np.mean(found == exact) < 1
