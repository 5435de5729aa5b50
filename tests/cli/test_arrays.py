"""`cuboid run` reads what NumPy writes, and NumPy reads what it writes."""

import pickle
import zipfile

import models
import numpy as np
import pytest

DATA = np.arange(24).reshape(2, 3, 4)
TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool"]
RUN = ["--device", "cpu", "-o", "out.npz"]


def through(cuboid, dtype, shape, *flags):
    done = cuboid("run", models.identity(cuboid.folder, dtype, shape), *flags, *RUN)
    return np.load(cuboid.folder / "out.npz")["y"], done.stderr


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("byte_order, order", [("<", "C"), (">", "F")])
def test_every_type_and_order(cuboid, tmp_path, dtype, byte_order, order):
    stored = DATA.astype(np.dtype(dtype).newbyteorder(byte_order), order=order)
    np.savez(tmp_path / "in.npz", x=stored)
    result, said = through(cuboid, dtype, DATA.shape, "--inputs", "in.npz")
    np.testing.assert_array_equal(result, DATA.astype(dtype), strict=True)
    assert said == ""


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("flag", ["--input=x=in.npy", "--input=in.npy", "--inputs=in.npy"])
def test_every_npy_version(cuboid, tmp_path, version, flag):
    with open(tmp_path / "in.npy", "wb") as file:
        np.lib.format.write_array(file, DATA, version)
    np.testing.assert_array_equal(through(cuboid, "i8", ["a", "b", "c"], flag)[0], DATA)


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (700, 1000)])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_sizes_and_compression(cuboid, tmp_path, shape, save):
    data = np.random.default_rng(0).normal(size=shape).astype("f4")
    save(tmp_path / "in.npz", data)
    result, _ = through(cuboid, "f4", shape, "--inputs", "in.npz")
    np.testing.assert_array_equal(result, data, strict=True)


def test_a_zip64_directory(cuboid, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        np.savez(tmp_path / "in.npz", x=DATA)
    assert b"PK\6\6" in (tmp_path / "in.npz").read_bytes()
    np.testing.assert_array_equal(through(cuboid, "i8", DATA.shape, "--inputs=in.npz")[0], DATA)


@pytest.mark.parametrize("given, wanted", [("f8", "f4"), ("u1", "f2"), ("i8", "i4"), ("f4", "u1")])
def test_another_type_is_converted_with_a_note(cuboid, tmp_path, given, wanted):
    np.savez(tmp_path / "in.npz", x=DATA.astype(given))
    result, said = through(cuboid, wanted, DATA.shape, "--inputs", "in.npz")
    np.testing.assert_array_equal(result, DATA.astype(wanted), strict=True)
    assert f"from {np.dtype(given)} to {np.dtype(wanted)}" in said


@pytest.mark.parametrize(
    "value, wanted", [(0.5, "u1"), (256, "u1"), (-1, "u8"), (1e6, "f2"), (np.nan, "i4"), (2, "?")]
)
def test_a_conversion_that_changes_the_data_is_refused(cuboid, tmp_path, value, wanted):
    np.save(tmp_path / "in.npy", [value])
    model = models.identity(tmp_path, wanted, [1])
    cuboid.refuses("run", model, "--input", "in.npy", *RUN, saying=['"x"', "cannot hold"])


@pytest.mark.parametrize(
    "array, word",
    [
        (np.array([{}]), "pickled"),
        (np.array([1j]), "c16"),
        (np.array(["a"]), "U1"),
        (np.zeros(1, [("a", "f4")]), "fields"),
    ],
)
def test_what_is_not_numbers_is_refused(cuboid, tmp_path, array, word):
    np.savez(tmp_path / "in.npz", x=array)
    model = models.identity(tmp_path, "f4", [1])
    cuboid.refuses("run", model, "--inputs", "in.npz", *RUN, saying=["in.npz", '"x"', word])


@pytest.mark.parametrize(
    "content, word", [(pickle.dumps([1.0]), "pickle"), (b"", "empty"), (b"1,2,3", "numpy.save")]
)
def test_another_kind_of_file_is_refused(cuboid, tmp_path, content, word):
    (tmp_path / "in.npz").write_bytes(content)
    model = models.identity(tmp_path, "f4", [1])
    cuboid.refuses("run", model, "--inputs", "in.npz", *RUN, saying=["in.npz", word])


@pytest.mark.parametrize(
    "name, save", [("in.npy", np.save), ("in.npz", np.savez), ("in.npz", np.savez_compressed)]
)
def test_a_truncated_file_is_refused(cuboid, tmp_path, name, save):
    save(tmp_path / name, DATA)
    whole = (tmp_path / name).read_bytes()
    model = models.identity(tmp_path, "i8", DATA.shape)
    for size in range(1, len(whole), 23):
        (tmp_path / name).write_bytes(whole[:size])
        cuboid.refuses("run", model, "--inputs", name, *RUN, saying=[name])


def test_a_flipped_bit_in_an_archive_is_refused(cuboid, tmp_path):
    np.savez(tmp_path / "in.npz", x=DATA)
    content = bytearray((tmp_path / "in.npz").read_bytes())
    content[content.index(DATA.tobytes()) + 40] ^= 1
    (tmp_path / "in.npz").write_bytes(content)
    model = models.identity(tmp_path, "i8", DATA.shape)
    cuboid.refuses("run", model, "--inputs", "in.npz", *RUN, saying=["in.npz", "damaged"])


def test_inputs_are_matched_by_name(cuboid, tmp_path):
    a, b = np.full((2, 3), 2, "f4"), np.full((2, 3), 5, "f4")
    np.savez(tmp_path / "in.npz", **{"a:0": a, "label": a})
    np.save(tmp_path / "b.npy", b)
    model = models.sum_and_product(tmp_path)
    done = cuboid("run", model, "--inputs", "in.npz", "--input", "b=b.npy", *RUN)
    assert '"label"' in done.stderr
    result = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(result["sum"], a + b)
    np.testing.assert_array_equal(result["product"], a * b)

    cuboid.refuses("run", model, "--inputs", "in.npz", *RUN, saying=['"b"', '"label"'])
    cuboid.refuses("run", model, "--inputs", "b.npy", *RUN, saying=["b.npy", "NAME="])
    cuboid.refuses("run", model, "--input=b=b.npy", "--input=b=b.npy", *RUN, saying=["twice"])
    cuboid.refuses("run", model, "--inputs=in.npz", "--input=a=b.npy", *RUN, saying=["twice"])


def test_npy_output_needs_a_single_result(cuboid, tmp_path):
    np.savez(tmp_path / "in.npz", a=np.full((1, 3), 2, "f4"), b=np.full((1, 3), 5, "f4"))
    run = ["run", models.sum_and_product(tmp_path), "--inputs=in.npz", "-o", "out.npy"]
    cuboid.refuses(*run, saying=["out.npy", "--outputs"])
    cuboid(*run, "--outputs", "product")
    assert np.load(tmp_path / "out.npy").tolist() == [[10, 10, 10]]
