"""Exported repositories, in the real server."""

import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import served_models as models
from served_models import AWKWARD_NAMES, TYPES, port

pytest.importorskip("tritonclient", reason="needs the packages of requirements/triton.txt")
from server import PROTOCOLS, InferenceServerException, Server

CLIENTS, ROUNDS, REQUESTS = 8, 10, 10_000


@pytest.fixture(scope="module")
def server(build, cases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    repository = folder / "models"
    shutil.copy(cases / "onnx_monai_unet" / "model.onnx", folder / "unet.onnx")
    models.volumes(folder / "volumes.onnx")
    models.running_sum(folder / "time.onnx", reverse=1)
    models.copies(folder / "names.onnx", [port(name, "f4", ["n", 2]) for name in AWKWARD_NAMES])
    inputs = [port(dtype, dtype, [2, 3]) for dtype in TYPES] + [port("scalar", "f4", [])]
    models.copies(folder / "types.onnx", inputs)
    for model in folder.glob("*.onnx"):
        engine = model.with_suffix(".engine")
        for words in (
            ["build", model, "-o", engine],
            ["export", engine, "--for=triton", "-o", repository, "--threads=1"],
        ):
            subprocess.run([build / "bin" / "cuboid", *words, "--device=cpu"], check=True)
    with Server(repository, build, folder) as running:
        yield running


@pytest.fixture(params=PROTOCOLS)
def client(request, server):
    return server.client(request.param)


def check_case(client, model, case):
    for ending in (".npz", "_2.npz"):
        inputs, expected = (dict(np.load(case / (n + ending))) for n in ("inputs", "expected"))
        results = client.infer(model, inputs, expected)
        for result, wanted in zip(results, expected.values(), strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-4 * np.abs(wanted).max())


def test_a_unet_gives_pytorchs_results(client, cases):
    check_case(client, "unet", cases / "onnx_monai_unet")


def test_every_type_passes_and_a_scalar_is_a_list_of_one(client):
    arrays = {dtype: np.arange(6).reshape(2, 3).astype(dtype) for dtype in TYPES}
    arrays["scalar"] = np.float32([2.5])
    results = client.infer("types", arrays, [f"{name} out" for name in arrays])
    for result, array in zip(results, arrays.values(), strict=True):
        np.testing.assert_array_equal(result, array, strict=True)


def test_awkward_names_stay_data(client):
    arrays = {name: np.full((3, 2), i, "f4") for i, name in enumerate(AWKWARD_NAMES)}
    results = client.infer("names", arrays, [f"{name} out" for name in arrays])
    np.testing.assert_array_equal(results, list(arrays.values()))


def test_an_axis_of_time_has_any_length_and_is_not_batched(client, server):
    x = np.arange(60, dtype="f4").reshape(20, 3)
    np.testing.assert_array_equal(client.infer("time", {"x": x}, ["y"])[0][::-1], x[::-1].cumsum(0))
    assert "dynamic_batching" not in server.client("http").raw.get_model_config("time")


def send(client, random):
    """One request, of which one in five is bad in some way. Returns its kind."""
    count, size = random.integers(1, 4), [(4, 5, 6), (6, 3, 5), (8, 8, 8)][random.integers(3)]
    scan = random.normal(size=(count, 2, *size)).astype("f4")
    index = random.integers(0, 4, (count, 1))
    faults = {
        # The first two pass Triton's own checks, and so reach a batch among good requests.
        "out of range": {"scan": scan, "index": index + 4},
        "cannot take": {"scan": scan[:, :, :2], "index": index},
        "unexpected shape": {"scan": scan[:, :1], "index": index},
        "data-type": {"scan": scan.astype("f8"), "index": index},
        "expected 2 inputs": {"scan": scan},
    }
    if random.random() < 0.2:
        words = list(faults)[random.integers(len(faults))]
        with pytest.raises(InferenceServerException, match=words):
            client.infer("volumes", faults[words], ["scores"])
        return words
    scores, peak = client.infer("volumes", {"scan": scan, "index": index}, ["scores", "peak"])
    expected = models.scores_of(scan, index)
    assert scores.shape == expected.shape and np.abs(scores - expected).max() < 1e-3
    assert peak.tolist() == scores.reshape(count, -1).max(1, keepdims=True).tolist()
    return "good"


def test_many_clients_get_their_own_answers_and_memory_stays_flat(server):
    def work(seed):
        client, random = server.client(list(PROTOCOLS)[seed % 2]), np.random.default_rng(seed)
        kinds = Counter(send(client, random) for _ in range(REQUESTS // CLIENTS // ROUNDS))
        client.raw.close()
        return kinds

    kinds, resident = Counter(), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        for first in range(0, ROUNDS * CLIENTS, CLIENTS):
            kinds += sum(pool.map(work, range(first, first + CLIENTS)), Counter())
            resident.append(server.resident_bytes())
    counts = server.client("http").raw.get_inference_statistics("volumes")["model_stats"][0]
    print(
        kinds,
        "resident KiB:",
        [size >> 10 for size in resident],
        "batches:",
        counts["execution_count"],
    )
    assert kinds.total() == REQUESTS and len(kinds) == 6
    assert counts["execution_count"] < counts["inference_stats"]["success"]["count"], (
        "no requests were batched"
    )
    # The tensors of these 8,000 requests come to over 40 MB.
    assert resident[-1] - resident[1] < 4 << 20


def test_a_gpu_engine_is_served(gpu, cuboid, build, cases, tmp_path):
    case = cases / "onnx_monai_unet"
    cuboid("export", case / "model.onnx", "--for=triton", "-o", "models", "--device=cuda")
    models.volumes(tmp_path / "volumes.onnx")
    cuboid("export", "volumes.onnx", "--for=triton", "-o", "models", "--device=cuda")
    with Server(tmp_path / "models", build, tmp_path) as server:
        config = server.client("http").raw.get_model_config("volumes")
        assert (config["instance_group"][0]["kind"], config["max_batch_size"]) == ("KIND_GPU", 8)
        check_case(server.client("grpc"), "model", case)
        client, random = server.client("http"), np.random.default_rng(0)
        assert len({send(client, random) for _ in range(300)}) == 6


def test_a_damaged_engine_stops_the_server_with_its_name(cuboid, build, tmp_path):
    cuboid("export", models.volumes(tmp_path / "v.onnx"), "--for=triton", "-o", "m", "--device=cpu")
    engine = tmp_path / "m" / "v" / "1" / "model.engine"
    engine.write_bytes(engine.read_bytes()[:-1])
    with (
        pytest.raises(RuntimeError, match=r"model\.engine.*damaged"),
        Server(tmp_path / "m", build, tmp_path),
    ):
        pass


def test_a_numpy_that_would_garble_tensors_is_refused(cuboid, build, tmp_path):
    newer = list(Path(__file__).parents[2].glob(".venv/lib/python*/site-packages/numpy-2*"))
    if not newer:
        pytest.skip("needs NumPy 2 in .venv")
    cuboid("export", models.volumes(tmp_path / "v.onnx"), "--for=triton", "-o", "m", "--device=cpu")
    with (
        pytest.raises(RuntimeError, match=r'pip install .?"numpy<2'),
        Server(tmp_path / "m", build, tmp_path, [newer[0].parent]),
    ):
        pass
