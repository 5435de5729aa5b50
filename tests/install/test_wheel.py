"""pip installs the package into a new environment outside the checkout."""

import shutil
import sys
import zipfile

import numpy as np
import pytest

SCRIPT = """
import sys, cuboid, numpy as np
[y] = cuboid.load("net.engine").run(np.load(sys.argv[1])).values()
np.save("from_python.npy", y)
"""


@pytest.fixture(scope="module")
def repository(call, root, tmp_path_factory):
    """The working tree as one commit."""
    folder = tmp_path_factory.mktemp("repository")
    listing = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root)
    for name in listing.split("\0"):
        if (root / name).is_file() and not name.startswith("tests/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / name)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        call("git", *words, cwd=folder)
    return folder


def install_and_run(call, source, case, folder):
    tools = folder / "env" / "bin"
    call(sys.executable, "-m", "venv", tools.parent)
    call(tools / "pip", "install", source, cwd=folder)
    call(tools / "cuboid", "build", case.model, "-o", "net.engine", cwd=folder)
    run = "run", "net.engine", "--inputs", case.inputs, "-o", "from_command.npy"
    call(tools / "cuboid", *run, cwd=folder)
    call(tools / "python", "-c", SCRIPT, case.inputs, cwd=folder)
    for name in ("from_command.npy", "from_python.npy"):
        case.check(np.load(folder / name))


def test_a_wheel_holds_its_libraries_but_openmp(call, repository, case, check_dicom, tmp_path):
    script = repository / "scripts" / "build_wheel.sh"
    call(script, tmp_path, PYTHON=sys.executable, WHEEL_COMPRESSION=1)
    [wheel] = tmp_path.glob("cuboid-*manylinux*.whl")
    names = " ".join(zipfile.ZipFile(wheel).namelist())
    assert [part for part in ("libhdf5", "py.typed", "plugin.h") if part not in names] == []
    assert "libgomp" not in names
    install_and_run(call, wheel, case, tmp_path)
    check_dicom(tmp_path / "env" / "bin" / "cuboid")


def test_a_git_url_is_installed(call, repository, case, tmp_path):
    install_and_run(call, f"git+file://{repository}", case, tmp_path)
