import pytest


@pytest.fixture(autouse=True)
def plainly(cuboid):
    cuboid.segment_flags = ["--axes=kji", "--intensity=none", "--device=cpu", "--no-tune"]


@pytest.fixture(scope="session")
def gdcm(build):
    if b"built without GDCM" in (build / "lib" / "libcuboid.so").read_bytes():
        pytest.skip("needs a build with GDCM")
