"""Engine files, across sizes and devices."""

import subprocess
import zlib
from pathlib import Path

import models
import numpy as np
import pytest

A, B = np.arange(12, dtype="f4").reshape(4, 3), np.full((4, 3), 2, "f4")


@pytest.fixture
def model(tmp_path):
    np.savez(tmp_path / "in.npz", a=A, b=B)
    return models.sum_and_product(tmp_path)


def run_and_check(cuboid, engine, *flags):
    done = cuboid("run", engine, "--inputs", "in.npz", "-o", "out.npz", *flags)
    np.testing.assert_array_equal(np.load(cuboid.folder / "out.npz")["product"], A * B)
    return done.stderr


def test_an_engine_needs_no_model_and_takes_any_size(cuboid, model):
    cuboid("build", model, "-o", "net.bin", "--device=cpu", "--tune-shape", "a=9x3")
    model.unlink()
    assert run_and_check(cuboid, "net.bin", "--device=cpu") == ""
    assert cuboid.json("bench", "net.bin", "--repeats=1")["inputs"][0]["shape"] == [9, 3]
    assert cuboid.json("check", "net.bin")["supported"] is True


def test_a_pinned_engine_refuses_another_size(cuboid, model):
    cuboid("build", model, "-o", "net.engine", "--shape", "a=2x3", "--shape", "b=2x3")
    run = ["run", "net.engine", "--inputs=in.npz", "-o", "out.npz"]
    cuboid.refuses(*run, saying=['"a"', "[4,3]", "[2,3]"])


def test_what_an_engine_cannot_honour_is_refused(cuboid, model):
    cuboid("build", model, "-o", "net.engine", "--device=cpu")
    cuboid.refuses("bench", "net.engine", "--outputs=sum", saying=["build it again"])
    cuboid.refuses("build", "net.engine", "-o", "x", "--shape=a=1x3", saying=["--tune-shape"])
    cuboid.refuses("build", model, "-o", "x", "--device=cpu", "--strip", saying=["--strip"])
    cuboid.refuses("build", model, "-o", "x", "--device=cpu", "--target=sm_80", saying=["sm_80"])


def test_a_damaged_engine_is_refused(cuboid, model, tmp_path):
    cuboid("build", model, "-o", "net.engine", "--device=cpu")
    (tmp_path / "net.engine").write_bytes((tmp_path / "net.engine").read_bytes()[:-1])
    cuboid.refuses("bench", "net.engine", saying=["net.engine", "damaged"])


def test_an_engine_of_format_1_still_runs(cuboid, cases, tmp_path):
    case = cases / "onnx_dynamic_shapes"
    engine = Path(__file__).parent / "format_1.engine"  # never build it again
    assert zlib.crc32(engine.read_bytes()) == 4051632272
    cuboid("run", engine, "--device=cpu", "--inputs", case / "inputs.npz", "-o", "out.npz")
    for name, expected in np.load(case / "expected.npz").items():
        result = np.load(tmp_path / "out.npz")[name]
        np.testing.assert_allclose(result, expected, atol=1e-4 * np.abs(expected).max())


def test_a_gpu_engine_is_built_anywhere_and_runs_on_the_cpu(cuboid, model):
    targets = ["--target", "sm_75", "--target", "sm_90"]
    cuboid("build", model, "-o", "net.engine", "--precision=fp16", *targets)
    report = cuboid.json("inspect", "net.engine")
    assert (report["built_for"], report["precision"]) == ("cuda", "fp16")
    assert [plan["architecture"] for plan in report["plans"]] == ["sm_75", "sm_90"]
    assert "adder" in cuboid("inspect", "net.engine").stdout
    said = run_and_check(cuboid, "net.engine", "--device=cpu")
    assert "again for the CPU" in said and "FP32" in said


def test_an_engine_is_built_from_an_engine(cuboid, model):
    cuboid("build", model, "-o", "cpu.engine", "--device=cpu")
    report = cuboid.json("build", "cpu.engine", "-o", "gpu.engine", "--target=sm_80")
    assert [plan["architecture"] for plan in report["plans"]] == ["sm_80"]
    run_and_check(cuboid, "gpu.engine", "--device=cpu")


def test_a_stripped_engine_cannot_move(cuboid, model):
    report = cuboid.json("build", model, "-o", "net.engine", "--target=sm_80", "--strip")
    assert report["has_graph"] is False
    cuboid.refuses("bench", "net.engine", "--device=cpu", saying=["net.engine", "--strip"])


def test_a_cpu_engine_runs_on_a_gpu(gpu, cuboid, model):
    cuboid("build", model, "-o", "net.engine", "--device=cpu")
    assert "again for cuda:0" in run_and_check(cuboid, "net.engine", "--device=cuda")


def run_example(build, folder):
    A.tofile(folder / "a.raw")
    B.tofile(folder / "b.raw")
    words = ["net.engine", "a.raw=4x3", "b.raw=4x3", "sum.raw", "product.raw"]
    program = build / "bin" / "run_engine"
    return subprocess.run([program, *words], cwd=folder, capture_output=True, text=True)


def test_the_c_example_runs_on_the_runtime_alone(gpu, cuboid, model, build, tmp_path):
    cuboid("build", model, "-o", "net.engine", "--device=cuda", "--strip")
    done = run_example(build, tmp_path)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.fromfile(tmp_path / "sum.raw", "f4"), (A + B).ravel())


def test_the_runtime_alone_refuses_a_cpu_engine(cuboid, model, build, tmp_path):
    cuboid("build", model, "-o", "net.engine", "--device=cpu")
    done = run_example(build, tmp_path)
    assert done.returncode == 1
    assert "built for the CPU" in done.stderr
