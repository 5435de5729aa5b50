import locale

import pytest


@pytest.fixture(autouse=True)
def plainly(cuboid):
    cuboid.segment_flags = ["--axes=kji", "--intensity=none", "--device=cpu", "--no-tune"]


@pytest.fixture(autouse=True)
def kept_locale():
    """SimpleITK's writers leave the C locale, in which later tests could not read UTF-8."""
    before = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, before)


@pytest.fixture(scope="session")
def gdcm(build):
    if not any((build / "lib").glob("libcuboid_gdcm-*.so")):
        pytest.skip("needs a build with GDCM")
