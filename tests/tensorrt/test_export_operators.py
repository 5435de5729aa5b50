"""ONNX's own tests of each operator, exported and run elsewhere. Some may be refused."""

import importlib
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from other_runtime import run_checked


def with_constant_arguments(case):
    """Only the first input stays one, since the others are often shapes or axes."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, value in list(zip(model.graph.input, case.inputs, strict=False))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    return model


def is_plain(value):
    return (
        isinstance(value, np.ndarray)
        and value.dtype.type.__module__ == "numpy"
        and value.dtype.kind in "fiub"
    )


@pytest.mark.parametrize(
    "target, least", [(None, 1200), ("tensorrt-7.0", 1000), ("tensorrt-8.2", 1100)]
)
def test_operators(build, tmp_path, monkeypatch, target, least):
    monkeypatch.syspath_prepend(build / "python")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "onnx_backend")
    cuboid, backend = map(importlib.import_module, ["cuboid", "backend_cases"])
    warnings.simplefilter("ignore")
    verdicts, faults = Counter(), {}
    for case in backend.node_cases(build / "onnx-backend"):
        if not case.inputs or not all(map(is_plain, case.inputs + case.outputs)):
            continue
        feeds = {case.model.graph.input[0].name: case.inputs[0]}
        np.savez(tmp_path / "in.npz", **feeds)
        try:
            model = with_constant_arguments(case)
            cuboid.export(
                model, tmp_path / "x.onnx", for_=target, inputs=tmp_path / "in.npz", threads=1
            )
            results = run_checked(tmp_path / "x.onnx", feeds)
            for port, expected in zip(case.model.graph.output, case.outputs, strict=True):
                slack = 5e-3 if expected.dtype == np.float16 else 1e-4
                atol = slack * np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
                assert results[port.name].shape == expected.shape
                np.testing.assert_allclose(results[port.name], expected, rtol=case.rtol, atol=atol)
            verdicts["passed"] += 1
        except (cuboid.UnsupportedError, NoKernel) as error:
            verdicts["refused"] += 1
            if target is None and "nothing is written" in str(error):
                faults[case.name] = str(error)
        except Exception as error:
            faults[case.name] = str(error)
    assert not faults, "\n".join(
        f"{name}: {' '.join(why.split())[:300]}" for name, why in faults.items()
    )
    assert verdicts["passed"] >= least, verdicts
