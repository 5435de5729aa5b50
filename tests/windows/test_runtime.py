"""libcuboid_runtime.dll under Wine, with engines from Linux and the stand-in for NVIDIA's driver.

`make test-windows` runs these. No kernel runs, so they check no result."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
UNET = ROOT / "tests" / "cases" / "onnx_monai_unet"
TOOL = "x86_64-w64-mingw32-{}"


def output_of(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def programs(build):
    return Path(f"{build}-windows") / "bin"


@pytest.fixture(scope="module")
def engine(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("built") / "net.engine"
    output_of(build / "bin" / "cuboid", "build", UNET / "model.onnx", "-o", path, "--target=sm_80")
    return path


@pytest.fixture
def wine(programs, tmp_path):
    def run(*words, **faults):
        variables = {"WINEPREFIX": str(programs.parent / "wine"), "WINEDEBUG": "-all"}
        variables |= {f"FAULTY_{name.upper()}": str(value) for name, value in faults.items()}
        return subprocess.run(
            ["wine", *words],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def run_engine(wine, programs, engine, tmp_path):
    shutil.copy(engine, tmp_path)
    [x] = np.load(UNET / "inputs.npz").values()
    x.tofile(tmp_path / "x.raw")
    given = "x.raw=" + "x".join(map(str, x.shape))
    return lambda name="net.engine", **faults: wine(
        programs / "run_engine.exe", name, given, "y.raw", **faults
    )


def compile_driver(folder):
    source = ROOT / "tests" / "faults" / "faulty_driver.c"
    output_of(TOOL.format("gcc-posix"), "-shared", source, "-o", folder / "nvcuda.dll")
    return folder / "nvcuda.dll"


@pytest.fixture
def driver(wine, programs):
    wine("cmd", "/c", "exit")  # makes the folders
    library = compile_driver(programs.parent / "wine" / "drive_c" / "windows" / "system32")
    yield
    library.unlink()


def test_the_library_exports_only_its_api_and_needs_only_windows(programs):
    facts = output_of(TOOL.format("objdump"), "-p", programs / "libcuboid_runtime.dll")
    table = facts.partition("[Ordinal/Name Pointer] Table")[2].partition("\n\n")[0]
    names = re.findall(r"\] (\S+)$", table, re.MULTILINE)
    assert "cuboid_engine_open" in names
    assert [name for name in names if not name.startswith("cuboid_")] == []
    assert set(re.findall(r"DLL Name: (.*)", facts)) <= {"KERNEL32.dll", "msvcrt.dll"}


def test_an_engine_is_loaded_and_launched(run_engine, driver, tmp_path):
    done = run_engine(launch_status=0)
    assert done.returncode == 0, done.stderr
    [right] = np.load(UNET / "expected.npz").values()
    assert f"[{','.join(map(str, right.shape))}]" in done.stdout
    assert (tmp_path / "y.raw").stat().st_size == right.nbytes


@pytest.mark.parametrize(
    "faults, words",
    [({}, "error 719"), ({"init_status": 100}, "sees no GPU"), ({"memory_bytes": 9}, "memory")],
)
def test_the_drivers_faults_are_reported(run_engine, driver, faults, words):
    done = run_engine(**faults)
    assert done.returncode == 1
    assert words in done.stderr


def test_a_driver_in_the_working_folder_is_not_loaded(run_engine, tmp_path):
    compile_driver(tmp_path)
    assert "no NVIDIA driver is installed (nvcuda.dll was not found)" in run_engine().stderr


def test_wrong_files_are_refused(run_engine, tmp_path):
    (tmp_path / "cut.engine").write_bytes((tmp_path / "net.engine").read_bytes()[:-100])
    assert "damaged" in run_engine("cut.engine").stderr
    assert "No such file" in run_engine("absent.engine").stderr
    assert "Is a directory" in run_engine(".").stderr


def test_paths_are_utf8(run_engine, wine, programs, tmp_path):
    shutil.move(tmp_path / "net.engine", tmp_path / "côté 脳.engine")
    shutil.copy(programs / "libcuboid_runtime.dll", tmp_path)
    (tmp_path / "open.c").write_text(
        """#include <cuboid/cuboid.h>
        #include <stdio.h>
        int main(void) {
          cuboid_engine* engine;
          cuboid_engine_open("côté 脳.engine", NULL, &engine);
          return puts(cuboid_last_error()) < 0;
        }"""
    )
    flags = f"-I{ROOT}/include", f"-L{tmp_path}", "-lcuboid_runtime", "-o", tmp_path / "open.exe"
    output_of(TOOL.format("gcc-posix"), tmp_path / "open.c", *flags)
    assert "no NVIDIA driver" in wine("open.exe").stdout  # which is sought once the file is read
