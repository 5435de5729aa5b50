"""What `make dist` left in dist/, used as on an old machine. `make test-dist` runs these."""

import functools
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import onnx.parser
import pydicom
import pytest

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / os.environ.get("DIST_WORK", "build-dist")
CASES = ROOT / "tests" / "cases"
UNET = CASES / "onnx_monai_unet"
HEAD = Path("/usr/share/mricron/templates/ch2.nii.gz")
ARCHES = ["x86_64", "aarch64"]
# Those of RHEL 7.
NEWEST = {"GLIBC": (2, 17), "GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7), "GCC": (4, 8, 0)}
SYSTEM = re.compile(r"(ld-linux[\w-]*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def packages(pattern):
    return sorted((ROOT / "dist").glob(pattern)) or pytest.skip(f"dist/ has no {pattern}")


def conda(name, *wanted):
    prefix = WORK / "tried-with" / name
    if not (prefix / "conda-meta").exists():
        channel = "--override-channels", "--channel", "conda-forge"
        call("micromamba", "create", "--yes", *channel, "--prefix", prefix, *wanted)
    return prefix


def unpack(arch, folder):
    [tarball] = packages(f"cuboid-*-{arch}.tar.gz")
    shutil.unpack_archive(tarball, folder)
    return folder / tarball.name.removesuffix(".tar.gz")


def sysroot(arch):
    return WORK / "toolchain" / f"{arch}-conda-linux-gnu" / "sysroot"


def check_binaries(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    own = {path.name for path in binaries}
    assert {"cuboid", "libcuboid.so.0", "libgomp.so.1"} <= own
    for binary in binaries:
        facts = call("readelf", "--dynamic", "--version-info", "--wide", binary)
        needed = set(re.findall(r"Shared library: \[(.*)\]", facts))
        assert [name for name in needed - own if not SYSTEM.match(name)] == [], binary
        for family, number in re.findall(rf"Name: ({'|'.join(NEWEST)})_([\d.]+)", facts):
            assert tuple(map(int, number.split("."))) <= NEWEST[family], (binary, family)
        for folders in re.findall(r"Library r(?:un)?path: \[(.*)\]", facts):
            assert all(each.startswith("$ORIGIN") for each in folders.split(":")), binary
    licences = " ".join(path.name for path in files if path.parent.name == "bundled")
    for library in ("gcc", "gdcm", "hdf5", "highway", "libisal", "libzip", "zlib"):
        assert library in licences


def check_unet(result):
    [right] = np.load(UNET / "expected.npz").values()
    np.testing.assert_allclose(np.load(result), right, atol=1e-4)


class Machine:
    """Runs a tarball's command with an empty environment. Paths are relative to `folder`."""

    def __init__(self, folder, tree, *launcher):
        self.folder, self.launcher = folder, launcher
        self.tree = tree.relative_to(folder)

    def __call__(self, *words):
        return call(*self.launcher, self.tree / "bin" / "cuboid", *words, cwd=self.folder, env={})

    def given(self, path):
        return Path(shutil.copy(path, self.folder)).name

    def segment(self, scan, *flags):
        demo = self.tree / "share" / "cuboid" / "demo"
        recipe = "--recipe", demo / "recipe.json"
        self(
            "segment", demo / "unet.onnx", self.given(scan), "-o", "labels.nii.gz", *recipe, *flags
        )
        return np.asarray(nibabel.load(self.folder / "labels.nii.gz").dataobj)


@pytest.fixture(scope="module")
def x86_64(tmp_path_factory):
    """A root that holds only glibc 2.17, GCC 7's runtime, and NVRTC 10.2 where JetPack has it."""
    root = tmp_path_factory.mktemp("root")
    tree = unpack("x86_64", root / "opt" / "with space")
    libraries, cuda = root / "lib64", root / "usr" / "local" / "cuda-10.2" / "lib64"
    for folder in (libraries, cuda, root / "proc", root / "tmp"):
        folder.mkdir(parents=True)
    gcc = conda("gcc7", "--no-deps", "libstdcxx-ng=7.5", "libgcc-ng=7.5")
    for folder in (sysroot("x86_64") / "lib64", gcc / "lib"):
        for path in folder.glob("*.so.?"):
            if SYSTEM.match(path.name):
                shutil.copy(path, libraries)
    for path in conda("cuda10", "--no-deps", "cudatoolkit=10.2").glob("lib/libnvrtc*.so.10.2"):
        shutil.copy(path, cuda)
    enter = "--map-root-user", "--pid", "--fork", "--mount-proc", f"--root={root}"
    return Machine(root, tree, shutil.which("unshare"), *enter)


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    """The Jetson Nano's processor, with glibc 2.17."""
    folder = tmp_path_factory.mktemp("arm")
    gcc = f"LD_LIBRARY_PATH={next(WORK.glob('toolchain/lib/gcc/aarch64*/*'))}"
    emulator = shutil.which("qemu-aarch64"), "-cpu", "cortex-a57", "-L", sysroot("aarch64")
    return Machine(folder, unpack("aarch64", folder), *emulator, "-E", gcc)


@pytest.fixture(params=ARCHES)
def machine(request):
    return request.getfixturevalue(request.param)


def test_a_tarball_needs_only_what_old_systems_have(machine):
    check_binaries(machine.folder / machine.tree)


def test_the_demos_scan_is_segmented(x86_64):
    labels = x86_64.segment(HEAD)
    assert labels.shape == (181, 217, 181)
    # An adult has about half a litre of white matter, and somewhat more of grey.
    assert all(400_000 < count < 1_100_000 for count in np.bincount(labels.ravel())[1:3])


def test_arm_segments_as_x86_does(aarch64, x86_64, tmp_path):
    nibabel.load(HEAD).slicer[60:92, 90:122, 90:122].to_filename(tmp_path / "small.nii.gz")
    right, labels = (each.segment(tmp_path / "small.nii.gz") for each in (x86_64, aarch64))
    assert len(np.unique(right)) > 1
    assert np.mean(labels == right) > 0.999


@pytest.mark.parametrize("target", ["sm_75", "sm_53"])
def test_nvrtc_10_is_found_and_builds_an_engine(x86_64, target):
    model = x86_64.given(UNET / "model.onnx")
    assert target in x86_64("build", model, "-o", "gpu.engine", "--target", target)


def test_tensorrts_tools_run(machine):
    machine("onnx2trt", machine.given(UNET / "model.onnx"), "-o", "net.trt")
    machine("run", "net.trt", "--inputs", machine.given(UNET / "inputs.npz"), "-o", "y.npy")
    check_unet(machine.folder / "y.npy")
    assert "PASSED" in machine("trtexec", "--loadEngine=net.trt", "--duration=0", "--iterations=1")


@pytest.mark.parametrize("case", ["keras_unet3d_h5", "keras_v2_archive"])
def test_keras_is_read(machine, case):
    [model] = (CASES / case).glob("model.*")
    inputs = machine.given(CASES / case / "inputs.npz")
    machine("run", machine.given(model), "--inputs", inputs, "-o", "y.npz")
    results = np.load(machine.folder / "y.npz")
    for name, right in np.load(CASES / case / "expected.npz").items():
        np.testing.assert_allclose(results[name], right, atol=1e-4)


@pytest.mark.parametrize("codec", ["jp2klossless", "jpeg_ls_lossless", "RLE"])
def test_dicom_is_read(machine, codec):
    samples = Path(pydicom.__file__).parent / "data" / "test_files"
    graph = '<opset_import: ["" : 17]> m (float[1, 1, 1, 64, 64] x) => (y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(graph), machine.folder / "same.onnx")
    scan = machine.given(samples / f"MR_small_{codec}.dcm")
    as_stored = "--axes=kji", "--intensity=none", "--scores=labels"
    machine("segment", "same.onnx", scan, "-o", "l.npy", *as_stored)
    right = pydicom.dcmread(samples / "MR_small.dcm").pixel_array
    np.testing.assert_array_equal(np.load(machine.folder / "l.npy")[0], right)


def test_a_program_is_built_against_the_tarball(x86_64, tmp_path):
    prefix = f"-DCMAKE_PREFIX_PATH={x86_64.folder / x86_64.tree}"
    call("cmake", "-GNinja", "-S", ROOT / "examples" / "installed", "-B", tmp_path, prefix)
    call("cmake", "--build", tmp_path)
    [x] = np.load(UNET / "inputs.npz").values()
    x.tofile(tmp_path / "x.raw")
    call(tmp_path / "run_model", UNET / "model.onnx", "x.raw", "y.raw", *x.shape, cwd=tmp_path)
    [right] = np.load(UNET / "expected.npz").values()
    np.testing.assert_allclose(np.fromfile(tmp_path / "y.raw", "f4"), right.ravel(), atol=1e-4)


@pytest.mark.parametrize("arch", ARCHES)
def test_the_wheels_are_small_and_manylinux(arch, tmp_path):
    wheels = packages(f"cuboid-*_{arch}.whl")
    assert [each.name.split("-")[3] for each in wheels] == ["cp310", "cp311", "abi3"]
    for wheel in wheels:
        assert wheel.stat().st_size <= 40_000_000
        zipfile.ZipFile(wheel).extractall(tmp_path / wheel.name)
        check_binaries(tmp_path / wheel.name)
    assert f'"manylinux_2_17_{arch}"' in call(
        sys.executable, "-m", "auditwheel", "show", wheels[-1]
    )


@pytest.fixture(scope="module", params=["3.10", "3.14"])
def installed(request, tmp_path_factory):
    """Runs the programs of a new environment. It alone is on the PATH, so there is no compiler."""
    packages("cuboid-*_x86_64.whl")
    folder = tmp_path_factory.mktemp("python")
    python = conda(f"python{request.param}", f"python={request.param}") / "bin" / "python"
    call(python, "-m", "venv", folder)
    variables = os.environ | {"PATH": str(folder / "bin"), "CUDA_HOME": "", "VIRTUAL_ENV": ""}
    run = functools.partial(call, cwd=folder, env=variables)
    run("pip", "install", "--no-index", "--no-deps", "-f", ROOT / "dist", "cuboid")
    run("pip", "install", "cuboid[cuda]")
    return run


def test_a_wheel_runs_the_readmes_commands(installed, tmp_path):
    engine, inputs = tmp_path / "net.engine", ("--inputs", UNET / "inputs.npz")
    installed("cuboid", "check", UNET / "model.onnx")
    installed("cuboid", "build", UNET / "model.onnx", "-o", engine, "--device=cpu")
    installed("cuboid", "run", engine, *inputs, "-o", tmp_path / "y.npy", "--device=cpu")
    check_unet(tmp_path / "y.npy")
    assert "Conv" in installed("cuboid", "bench", engine, *inputs, "--profile", "--device=cpu")
    assert "PASSED" in installed("cuboid", "trtexec", f"--onnx={UNET}/model.onnx", "--duration=0")


def test_a_wheel_runs_the_readmes_python(installed, tmp_path):
    case = CASES / "keras_unet3d_h5"
    script = (
        "import sys, cuboid, numpy as np; [scan] = np.load(sys.argv[2]).values();"
        "np.save(sys.argv[3], cuboid.build(sys.argv[1], precision='fp16')(scan))"
    )
    installed("python", "-c", script, case / "model.h5", case / "inputs.npz", tmp_path / "y.npy")
    [right] = np.load(case / "expected.npz").values()
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), right, atol=2e-2)


@pytest.mark.parametrize("target", ["sm_60", "sm_70", "sm_120"])
def test_the_cuda_extra_serves_old_and_new_gpus(installed, target, tmp_path):
    model, engine = CASES / "onnx_conv1d" / "model.onnx", tmp_path / "net.engine"
    assert target in installed("cuboid", "build", model, "-o", engine, "--target", target)
