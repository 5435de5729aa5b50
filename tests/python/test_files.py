"""What saving an engine may replace, and what a loaded one outlasts."""

import pickle
import stat

import numpy as np
import onnx.parser
import pytest

import cuboid

X = np.ones(2, np.float32)


def adding(number):
    return onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> net (float[2] x) => (float[2] y)'
        f"<float[2] w = {{{number}, 0}}> {{ y = Add(x, w) }}"
    )


@pytest.fixture(scope="module")
def engine():
    return cuboid.build(adding(1), device="cpu")


@pytest.mark.parametrize("mode", [0o600, 0o664])
@pytest.mark.parametrize("is_empty", [True, False])
def test_an_old_engine_is_replaced_and_keeps_its_permissions(engine, tmp_path, mode, is_empty):
    path = tmp_path / "net.engine"
    path.write_bytes(b"" if is_empty else cuboid.build(adding(5), device="cpu").serialize())
    path.chmod(mode)
    engine.save(path)
    assert path.read_bytes() == engine.serialize()
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize("name", ["scan.nii", "net.engine"])
def test_another_kind_of_file_is_not_replaced(engine, tmp_path, name):
    (path := tmp_path / name).write_bytes(b"not an engine")
    (link := tmp_path / "link.engine").symlink_to(path)
    for write in (engine.save, lambda output: cuboid.build(adding(1), output)):
        for output in (path, link):
            with pytest.raises(cuboid.InvalidError, match="is not an engine"):
                write(output)
    assert path.read_bytes() == b"not an engine"


@pytest.mark.parametrize(
    "ending", ["onnx", "ONNX", "h5", "hdf5", "keras", "pb", "pbtxt", "json", "pt", "pth"]
)
def test_an_engine_takes_no_models_ending(engine, tmp_path, ending):
    for write in (engine.save, lambda output: cuboid.build(adding(1), output)):
        with pytest.raises(cuboid.InvalidError, match=r"model's ending.*net\.engine"):
            write(tmp_path / f"net.{ending}")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("is_emptied", [True, False])
def test_writing_over_a_loaded_engines_file_changes_nothing(engine, tmp_path, is_emptied):
    engine.save(path := tmp_path / "net.engine")
    loaded = cuboid.load(path, device="cpu")
    path.write_bytes(b"" if is_emptied else cuboid.build(adding(5), device="cpu").serialize())
    assert loaded.serialize() == engine.serialize()
    for each in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert each(X).tolist() == [2, 1]


def test_bytes_need_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    model = adding(5).SerializeToString()
    assert cuboid.check(bytearray(model))["supported"]
    saved = cuboid.build(model, device="cpu", metadata="ours").serialize()
    assert cuboid.inspect(saved)["metadata"] == "ours"
    assert cuboid.load(memoryview(saved), device="cpu").serialize() == saved
