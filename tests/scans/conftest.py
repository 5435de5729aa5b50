import pytest


@pytest.fixture(autouse=True)
def plainly(cuboid):
    cuboid.segment_flags = ["--axes=kji", "--intensity=none", "--device=cpu", "--no-tune"]


@pytest.fixture(scope="session")
def gdcm(build):
    if not any((build / "lib").glob("libcuboid_gdcm-*.so")):
        pytest.skip("needs a build with GDCM")
