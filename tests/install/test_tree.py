"""`cmake --install` and the tarball, each used after it has been moved."""

import shutil
import sys

import numpy as np
import pytest


@pytest.fixture(scope="module")
def prefix(call, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def check_program(call, program, case, folder, **variables):
    case.x.tofile(folder / "x.raw")
    call(program, case.model, folder / "x.raw", folder / "y.raw", *case.x.shape, **variables)
    case.check(np.fromfile(folder / "y.raw", np.float32))


def test_the_examples_build_with_find_package(call, root, prefix, case, tmp_path):
    source = root / "examples" / "installed"
    call("cmake", "-GNinja", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path)
    check_program(call, tmp_path / "run_model", case, tmp_path)


def test_the_examples_build_with_pkg_config(call, root, prefix, case, tmp_path):
    [folder] = prefix.rglob("pkgconfig")
    for compiler, source, library in [
        ("cc", "run_engine.c", "cuboid_runtime"),
        ("c++", "installed/run_model.cpp", "cuboid"),
    ]:
        flags = call("pkg-config", "--cflags", "--libs", library, PKG_CONFIG_PATH=folder).split()
        call(compiler, root / "examples" / source, *flags, "-o", tmp_path / library)
    check_program(call, tmp_path / "cuboid", case, tmp_path, LD_LIBRARY_PATH=folder.parent)


def test_the_tarball_brings_its_libraries(call, root, build, case, check_dicom, tmp_path):
    tarball = call(root / "scripts" / "make_tarball.sh", build, tmp_path).strip()
    shutil.unpack_archive(tarball, tmp_path / "with space")
    [program] = tmp_path.glob("with space/*/bin/cuboid")
    call(program, "run", case.model, "--inputs", case.inputs, "-o", tmp_path / "y.npy")
    case.check(np.load(tmp_path / "y.npy"))
    check_dicom(program)
    outside = {
        line.split()[0].partition(".so")[0]
        for line in call("ldd", program, *tmp_path.glob("**/libcuboid_gdcm-*.so")).splitlines()
        if "=>" in line and str(tmp_path) not in line
    }
    assert outside <= {"libc", "libm", "libmvec", "libresolv", "libgcc_s", "libstdc++"}


def test_missing_libraries_give_one_apt_line(call, root, tmp_path):
    nowhere = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"]
    python = f"-DCUBOID_PYTHON={sys.executable}"
    said = call("cmake", "-GNinja", "-S", root, "-B", tmp_path, python, *nowhere, status=1)
    [line] = (line for line in said.splitlines() if "apt-get install" in line)
    packages = line.split()[3:]
    assert {"libhdf5-dev", "libzip-dev"} <= set(packages)
    assert set(packages) <= set((root / "requirements" / "apt.txt").read_text().split())


def test_old_libraries_are_named_before_anything_is_built(call, root, tmp_path):
    (tmp_path / "fmt").mkdir()
    (tmp_path / "fmt" / "core.h").write_text("#define FMT_VERSION 70103\n")
    (tmp_path / "H5public.h").write_text("#define H5_VERS_MAJOR\t1\n#define H5_VERS_MINOR\t8\n")
    old = f"-DFMT_INCLUDE={tmp_path}", f"-DHDF5_INCLUDE_DIR={tmp_path}"
    said = call("cmake", "-GNinja", "-S", root, "-B", tmp_path / "build", *old, status=1)
    assert "fmt 8.1 or later, and found 7.1" in said
    assert "HDF5 1.10 or later, and found 1.8" in said
