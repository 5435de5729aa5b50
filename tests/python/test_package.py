"""The package on NumPy arrays."""

import gc
import importlib.util
import logging
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import nibabel
import numpy as np
import onnx.parser
import pytest

import cuboid


def model(signature, body):
    header = '<ir_version: 9, opset_import: ["": 20]>'
    return onnx.parser.parse_model(f"{header} net {signature} {{ {body} }}")


TWO_WAYS = model(
    "(float[N,3] a, float[N,3] b) => (float[N,3] total, bool[N,3] less)",
    "total = Add(a, b) less = Less(a, b)",
)
A, B = np.random.default_rng(0).standard_normal((2, 4, 3), np.float32)


class OnlyDLPack:
    def __init__(self, array, device=(1, 0)):
        self.__dlpack__ = lambda stream=None, **more: array.__dlpack__(**more)
        self.__dlpack_device__ = lambda: device


@pytest.fixture(scope="module")
def engine():
    return cuboid.build(TWO_WAYS, device="cpu")


def test_an_output_has_the_size_that_the_data_gives_it():
    engine = cuboid.build(model("(float[N,3] a) => (at)", "at = NonZero(a)"), device="cpu")
    assert [port.shape for port in engine.outputs] == [(2, "<=3*N")]
    for a in (np.maximum(A, 0), A, 0 * A):
        np.testing.assert_array_equal(engine(a), np.nonzero(a))
        out = OnlyDLPack(np.empty((2, 12), np.int64))
        at = engine.run(a, out=out)["at"]
        np.testing.assert_array_equal(np.from_dlpack(at), np.nonzero(a))


@pytest.mark.parametrize("name", ["onnx_r3d", "keras_unet3d_h5", "tf_savedmodel_tfkeras"])
def test_a_saved_engine_gives_the_frameworks_results(cases, tmp_path, name):
    [source] = (path for path in (cases / name).iterdir() if "model" in path.stem)
    cuboid.build(source, tmp_path / "net.engine")
    outputs = cuboid.load(tmp_path / "net.engine").run(np.load(cases / name / "inputs.npz"))
    expected = np.load(cases / name / "expected.npz")
    assert outputs.keys() == set(expected)
    for key, output in outputs.items():
        np.testing.assert_allclose(output, expected[key], atol=1e-4)


def test_inputs_come_by_position_or_name(engine):
    for total, less in (
        engine(A, B),
        engine(A, b=B),
        engine(b=B, a=A),
        engine({"b": B, "a:0": A}),
        engine.run([A, B]).values(),
        engine.create_context()(A, B),
    ):
        assert (total == A + B).all()
        assert (less == (A < B)).all()
    assert engine.inputs[1] == cuboid.TensorInfo("b", "float32", ("N", 3))
    assert (engine.device, engine.precision) == ("cpu", "fp32")


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        read_only,
        lambda array: array.astype(">f4"),
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.frombuffer(b"x" + array.tobytes(), np.float32, offset=1).reshape(4, 3),
        OnlyDLPack,
        lambda array: OnlyDLPack(read_only(array)),
        lambda array: OnlyDLPack(np.asfortranarray(array)),
    ],
)
def test_any_storage_is_read_rightly(engine, form):
    assert (engine(form(A), B)[0] == A + B).all()


def test_each_call_has_its_own_shape_and_outputs(engine):
    results = [engine(A[:rows], B[:rows])[0] for rows in (4, 1, 4, 2)]
    assert [result.tolist() for result in results] == [(A + B)[:n].tolist() for n in (4, 1, 4, 2)]


def test_scalars_and_bfloat16():
    engine = cuboid.build(model("(bfloat16 x) => (bfloat16 y)", "y = Add(x, x)"))
    assert engine(ml_dtypes.bfloat16(1.5)) == np.array(3, ml_dtypes.bfloat16)


def test_outputs_are_written_in_place(engine):
    out = {"less": np.empty((4, 3), bool), "total": np.empty_like(A)}
    assert engine.run([A, B], out=out)["total"] is out["total"]
    assert (out["total"] == A + B).all()


@pytest.mark.parametrize(
    ("inputs", "total", "words"),
    [
        ([A, B[:, :2]], None, ['"b"', "[4,2]", "axis 1 must be 3"]),
        ([A, B[:2]], None, ['"b"', "[2,3]"]),
        ([A[0], B], None, ['"a"', "2 axes, not 1"]),
        ([A, B.astype(float)], None, ['"b"', "float64", "float32"]),
        ([A, OnlyDLPack(B, (2, 1))], None, ['"b"', "cuda:1", "cpu"]),
        ([A, B.tolist()], None, ['"b"', "list", "NumPy"]),
        ([A], None, ["1 inputs came", '"b" float32']),
        ({"a": A, "c": B}, None, ['no input "c"', '"b" is missing']),
        ([A, B], A, ['"total" overlaps "a"']),
        ([A, B], np.empty((2, 3), np.float32), ['"total"', "[2, 3]", "[4, 3]"]),
        ([A, B], read_only(A), ['"total"', "read-only"]),
        ([A, B], np.asfortranarray(A), ['"total"', "contiguous"]),
    ],
)
def test_a_wrong_array_is_named(engine, inputs, total, words):
    out = None if total is None else [total, np.empty((4, 3), bool)]
    with pytest.raises(cuboid.InvalidError) as raised:
        engine.run(inputs, out=out)
    assert [word for word in words if word not in str(raised.value)] == []
    assert (engine(A, B)[0] == A + B).all()


def test_an_engine_outlives_its_file(engine, tmp_path):
    engine.save(tmp_path / "net.engine")
    loaded = cuboid.load(tmp_path / "net.engine")
    (tmp_path / "net.engine").unlink()
    context = cuboid.load(loaded.serialize()).create_context()
    gc.collect()
    for copy in (loaded, context, pickle.loads(pickle.dumps(loaded))):
        assert (copy(A, B)[0] == A + B).all()
    assert list(tmp_path.iterdir()) == []


def test_failures_have_their_class_and_leave_no_file(engine, cases, tmp_path):
    with pytest.raises(cuboid.FileError, match=r"absent\.onnx"):
        cuboid.build(tmp_path / "absent.onnx", tmp_path / "net.engine")
    with pytest.raises(cuboid.FileError, match="cannot write"):
        engine.save(tmp_path / "absent" / "net.engine")
    with pytest.raises(cuboid.UnsupportedError, match="nodes cannot be imported"):
        cuboid.build(cases / "refuse_onnx_unknown_ops" / "model.onnx", tmp_path / "net.engine")
    with pytest.raises(ValueError, match='no option "precison"'):
        cuboid.build(TWO_WAYS, precison="fp16")
    with pytest.raises(cuboid.InvalidError, match="engine"):
        cuboid.load(engine.serialize()[:-1])
    with pytest.raises(cuboid.InvalidError, match="must be a path"):
        cuboid.build(7)
    assert list(tmp_path.iterdir()) == []


def test_the_output_cannot_replace_the_model(tmp_path):
    onnx.save(TWO_WAYS, path := tmp_path / "model.onnx")
    with pytest.raises(cuboid.InvalidError, match="also the model"):
        cuboid.build(path, path)
    assert onnx.load(path) == TWO_WAYS


def test_options_and_reports(engine, cases):
    pinned = cuboid.build(TWO_WAYS, shape={"a": (2, 3), "b": [2, 3]}, outputs=["less"], tune=False)
    assert pinned.outputs == (cuboid.TensorInfo("less", "bool", (2, 3)),)
    assert cuboid.check(TWO_WAYS)["supported"]
    assert cuboid.check(cases / "refuse_onnx_unknown_ops" / "model.onnx")["problems"]
    assert cuboid.inspect(engine)["built_for"] == "cpu"
    assert cuboid.bench(engine, repeats=3)["repeats"] == 3


def test_options_that_would_be_lost_are_not_passed_over():
    with pytest.raises(cuboid.InvalidError, match='"a" must be a shape or a file'):
        cuboid.bench(TWO_WAYS, inputs={"a": A, "b": B})


def test_an_array_in_a_files_place_is_refused(tmp_path):
    with pytest.raises(cuboid.InvalidError, match="save an array as"):
        cuboid.segment(TWO_WAYS, np.zeros((4, 4, 4)), tmp_path / "labels.npy")
    with pytest.raises(cuboid.InvalidError, match="path is needed, not ndarray"):
        cuboid.classify(TWO_WAYS, np.zeros((4, 4, 4, 3)))


def test_notes_are_logged_and_warnings_point_at_the_caller(cases, caplog):
    with caplog.at_level(logging.INFO, "cuboid"):
        cuboid.build(TWO_WAYS, device="cpu", precision="fp16")
    assert caplog.text.count("the CPU computes in FP32") == 1
    with pytest.warns(cuboid.CuboidWarning, match="batch axis") as caught:
        cuboid.build(cases / "onnx_unbatched_maxpool3d" / "model.onnx")
    assert [warning.filename for warning in caught] == [__file__]


def test_segment(tmp_path):
    scan = np.random.default_rng(0).standard_normal((4, 5, 6), np.float32)
    nibabel.save(nibabel.Nifti1Image(scan, np.eye(4)), tmp_path / "scan.nii")
    net = model("(float[1,1,D,H,W] x) => (float[1,1,D,H,W] y)", "y = Neg(x)")
    files = tmp_path / "scan.nii", tmp_path / "labels.nii"
    with pytest.raises(cuboid.InvalidError, match="axes"):
        cuboid.segment(net, *files, threshold=0.25)
    cuboid.segment(net, *files, axes="ijk", intensity="none", threshold=0.25)
    assert (nibabel.load(tmp_path / "labels.nii").get_fdata() == (-scan > 0.25)).all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_during_a_job_can_use_it(tmp_path):
    started, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def pause(stage, done, total):
        if stage == "windows" and os.getpid() == parent:
            started.set()
            forked.wait()

    scan = np.random.default_rng(0).standard_normal((4, 5, 6), np.float32)
    nibabel.save(nibabel.Nifti1Image(scan, np.eye(4)), path := tmp_path / "scan.nii")
    net = model("(float[1,1,D,H,W] x) => (float[1,1,D,H,W] y)", "y = Neg(x)")
    job = cuboid.Job(
        net, device="cpu", axes="ijk", intensity="none", threshold=0.25, progress=pause
    )
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(job.segment, path, tmp_path / "parent.nii")
        assert started.wait(20)
        child = multiprocessing.get_context("fork").Process(
            target=job.segment, args=(path, tmp_path / "child.nii"), daemon=True
        )
        child.start()
        forked.set()
        running.result()
    child.join(20)
    assert (nibabel.load(tmp_path / "child.nii").get_fdata() == (-scan > 0.25)).all()


@pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="needs ffmpeg")
def test_several_videos_are_classified_in_a_call(tmp_path):
    videos = [tmp_path / f"{name}.mkv" for name in ("blue", "absent", "red")]
    for video in videos[::2]:
        source = ["-f", "lavfi", "-i", f"color={video.stem}:size=16x16:duration=1"]
        subprocess.run(["ffmpeg", "-v", "error", *source, "-c:v", "ffv1", video], check=True)
    net = model(
        "(float[1,3,4,16,16] x) => (float[1,3] y)",
        "axes = Constant<value_ints=[2,3,4]>() y = ReduceMean<keepdims=0>(x, axes)",
    )
    job = cuboid.Job(net, device="cpu", preset="raw", scores="logits")
    with pytest.warns(cuboid.CuboidWarning, match="absent"):
        report = job.classify(videos)
    assert [(case["index"], case["top"][0]["label"]) for case in report["cases"]] == [
        (0, 2),
        (2, 0),
    ]
    assert [failure["index"] for failure in report["failures"]] == [1]
    assert job.classify(videos[2])["top"] == report["cases"][1]["top"]


def test_threads_run_one_engine_at_once(engine):
    barrier = threading.Barrier(4)

    def work(rows):
        barrier.wait()
        a = np.full((rows, 3), rows, np.float32)
        return all((engine(a, a)[0] == 2 * rows).all() for _ in range(50)), engine._context()

    with ThreadPoolExecutor(4) as pool:
        right, contexts = zip(*pool.map(work, [1000, 2000, 3000, 4000]), strict=True)
    assert all(right)
    assert len(set(contexts)) == 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_runs_its_parents_engine():
    engine, a = cuboid.build(TWO_WAYS, device="cpu", threads=2), np.ones((100_000, 3), np.float32)

    def check():
        assert (engine(a, a)[0] == 2).all()

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    check()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_during_a_run_can_use_its_context(engine):
    context, started, forked = engine.create_context(), threading.Event(), threading.Event()

    class Slow:
        def __dlpack_device__(self):
            started.set()
            forked.wait()
            return 1, 0

        __dlpack__ = np.empty_like(A).__dlpack__

    def check():
        assert (context(A, B)[0] == A + B).all()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(context.run, [A, B], out=[Slow(), np.empty((4, 3), bool)])
        started.wait()
        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        forked.set()
        running.result()
    child.join(20)
    assert child.exitcode == 0


def test_a_producer_that_takes_no_stream_is_waited_for(monkeypatch):
    class LikeTensorFlow:
        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, *, stream=None):
            if stream is not None:
                raise RuntimeError("it takes no stream")
            return cuboid._native.gpu_array(self, 4096, [4, 3], 2, 32, 1).__dlpack__()

    monkeypatch.setattr(cuboid._arrays, "wait_for_gpu", (waits := []).append)
    view = cuboid._arrays.library_for(LikeTensorFlow).view(LikeTensorFlow(), 7, False)
    assert (view[1:], waits) == ((4096, (4, 3), "float32", "cuda:1"), [1])


def test_python_goes_on_during_a_run():
    square = model("(float[512,512] x) => (float[512,512] y)", "y = MatMul(x, x)")
    context = cuboid.build(square, device="cpu").create_context()
    x, y = np.ones((2, 512, 512), np.float32)
    seen = threading.Event()

    def work():
        for _ in range(2000):
            if not seen.is_set():
                context._native.run([x.ctypes.data], [y.ctypes.data])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the worker gives way only by releasing the GIL
    try:
        (worker := threading.Thread(target=work)).start()
        was_running = worker.is_alive()
        seen.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_running


def test_ctrl_c_stops_a_build(cases, tmp_path, monkeypatch):
    monkeypatch.setenv("CUBOID_CACHE_DIR", str(tmp_path / "cache"))
    steps = []

    def interrupt(stage, done, total):
        steps.append(stage)
        if stage == "compiling kernels":
            assert done < total
            signal.raise_signal(signal.SIGINT)

    source, output = cases / "onnx_r3d" / "model.onnx", tmp_path / "net.engine"
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cuboid.build(source, output, target="sm_75", threads=1, progress=interrupt)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert steps.count("compiling kernels") == 1
    assert not output.exists()


@pytest.mark.parametrize("stage", ["warming up", "timing"])
def test_ctrl_c_stops_a_bench(engine, stage):
    def interrupt(now, done, total):
        if now == stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cuboid.bench(engine, progress=interrupt)


@pytest.mark.parametrize("other", ["torch", "onnx", "tensorflow"])
@pytest.mark.parametrize("is_first", [True, False])
def test_it_is_imported_before_or_after_a_framework(cases, other, is_first):
    if importlib.util.find_spec(other) is None:
        pytest.skip(f"needs {other}")
    work = {
        "torch": "torch.nn.Conv3d(8, 8, 3)(torch.ones(2, 8, 9, 9, 9))",
        "onnx": "onnx.checker.check_model(sys.argv[1] + '/onnx_r3d/model.onnx')",
        "tensorflow": "tensorflow.nn.relu(tensorflow.ones(3))",
    }
    script = f"""
import sys
import {f"cuboid, {other}" if is_first else f"{other}, cuboid"}, numpy as np
for case, file in [("onnx_r3d", "model.onnx"), ("keras_unet3d_h5", "model.h5")]:
    {work[other]}
    folder = f"{{sys.argv[1]}}/{{case}}/"
    for name, got in cuboid.build(folder + file).run(np.load(folder + "inputs.npz")).items():
        assert abs(got - np.load(folder + "expected.npz")[name]).max() < 1e-4
"""
    subprocess.run([sys.executable, "-c", script, cases], check=True)


def test_a_plugin_stays_with_its_engine(build):
    net = model("(float[N,3] x) => (float[M] y)", "y, n = test.Peak(x)")
    engine = cuboid.build(net, device="cpu", plugin=build / "lib" / "libtest_operators.so")
    assert (pickle.loads(pickle.dumps(engine))(A) == A.ravel() - A.max()).all()


def test_int8_is_calibrated_on_arrays_or_given_ranges():
    linear = model("(float[N,32] x) => (float[N,32] y)", "y = MatMul(x, w)")
    weights, samples = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    linear.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    exact = samples @ weights
    loader = ((batch, "labels") for batch in np.split(samples, 4))
    results = []
    for data in (samples, {"x": samples}, list(samples), loader):
        engine = cuboid.build(linear, calibrate=data, calibration="max", tolerance=0.5)
        assert engine.calibration["calibrated_samples"] == 24
        results.append(engine(samples))
    largest = np.abs(np.delete(samples, np.s_[3::4], axis=0)).max()
    results.append(cuboid.build(linear, ranges={"x": (-largest, 1)})(samples))
    np.testing.assert_array_equal(results, [results[0]] * 5)
    assert 1e-3 < np.linalg.norm(results[0] - exact) / np.linalg.norm(exact) < 0.03
    with pytest.raises(cuboid.InvalidError, match="paths or arrays"):
        cuboid.build(linear, calibrate=[None])
