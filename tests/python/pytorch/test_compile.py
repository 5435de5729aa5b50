"""cuboid.torch.compile and torch2trt, on small modules."""

import collections
import copy
import dataclasses
import io
import logging
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cuboid
from cuboid.torch import CompiledModule, TRTModule, torch2trt
from cuboid.torch._quiet import quietly

Pair = collections.namedtuple("Pair", "first second")
CLOSE = {"atol": 1e-5, "rtol": 1e-4}


@dataclasses.dataclass
class Scores:
    mean: torch.Tensor
    title: str


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv3d(2, 3, 3, padding=1)

    def forward(self, batch, gain=2.0, *, mask=None, unused=None):
        y = self.conv(batch["clips"][0].relu()) * gain + batch["clips"][1]
        y = y if mask is None else y * mask
        extras = [Pair(y, mask), (None, 3), Scores(y.mean((2, 3, 4)), "scores")]
        return collections.OrderedDict(y=y, extras=extras, labels={7: y.argmax(1)})


def nested_example(batch):
    clips = [torch.randn(batch, 2, 3, 4, 5), torch.randn(batch, 3, 3, 4, 5)]
    return {"clips": clips}, torch.rand(batch, 1, 3, 4, 5) > 0.5


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if dataclasses.is_dataclass(wanted):
        assert_same(vars(got), vars(wanted))
    elif isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, torch.Tensor):
        assert_close(got, wanted, **CLOSE)
    else:
        assert got == wanted


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def only_tracer(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)


@pytest.fixture(scope="module")
def nested():
    module, (batch, mask) = Nested(), nested_example(1)
    kept = copy.deepcopy(batch)
    kwargs = {"mask": mask, "unused": torch.ones(1)}
    fast = cuboid.torch.compile(module, (batch,), kwargs, dynamic=[0])
    assert_same(batch, kept)
    assert module.training
    return module, fast


@pytest.mark.parametrize("size", [1, 2, 17])
def test_it_is_called_like_the_original(nested, size):
    (module, fast), (batch, mask) = nested, nested_example(size)
    kwargs = {"unused": torch.ones(1), "mask": mask}
    results = [fast(batch, **kwargs), fast(batch, 2.0, **kwargs), fast(**kwargs, batch=batch)]
    for result in results:
        assert_same(result, module(batch, **kwargs))


def test_its_state_is_saved_and_loaded(nested):
    (module, fast), (batch, mask) = nested, nested_example(3)
    torch.save(nn.ModuleList([fast]).state_dict(), file := io.BytesIO())
    loaded = nn.ModuleList([CompiledModule()])
    with pytest.raises(cuboid.InvalidError, match="load_state_dict"):
        loaded[0](batch)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    kwargs = {"unused": torch.ones(1), "mask": mask}
    for twin in (loaded[0].eval().to("cpu"), copy.deepcopy(fast)):
        assert_same(twin(batch, **kwargs), module(batch, **kwargs))
    with pytest.raises(RuntimeError, match="Missing key"):
        CompiledModule().load_state_dict(module.state_dict())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: a.update(gain=3.0), ['"gain" is 3.0', "2.0"]),
        (lambda a: a.update(mask=None), ['"mask" is None', "a tensor"]),
        (lambda a: a.update(other=1), ['"other"']),
        (lambda a: a.pop("batch"), ['"batch" is missing']),
        (lambda a: a["batch"].update(more=1), ['"batch"', "'more'"]),
        (lambda a: a["batch"]["clips"].pop(), ['"batch.clips" is a list of 1', "of 2"]),
        (lambda a: a.update(mask=a["mask"].float()), ['"mask"', "float32", "bool"]),
        (lambda a: a.update(mask=a["mask"].to("meta")), ['"mask"', "meta", "cpu"]),
        (lambda a: a.update(mask=a["mask"][..., :2]), ['"mask"', "[2,1,3,4,2]", "must be 5"]),
    ],
)
def test_a_wrong_argument_is_named(nested, change, words):
    batch, mask = nested_example(2)
    arguments = {"batch": batch, "mask": mask, "unused": torch.ones(1)}
    change(arguments)
    with pytest.raises(cuboid.InvalidError) as raised:
        nested[1](**arguments)
    assert [word for word in words if word not in str(raised.value)] == []


@pytest.mark.parametrize("example", [(2, 4, 6, 6), (1, 2, 4, 6, 6)])
def test_unbatched_inputs(example):
    module = nn.Sequential(nn.Conv3d(2, 3, 3), nn.InstanceNorm3d(3), nn.MaxPool3d(2))
    fast = cuboid.torch.compile(module, torch.randn(example))
    x = torch.randn(2, 4, 6, 6)
    assert_close(fast(x), module(x), **CLOSE)


def test_open_sizes_keep_to_the_path_that_was_compiled():
    conv = nn.Conv3d(1, 2, 3, 2, 1).requires_grad_(False)

    def forward(x):
        y = F.interpolate(conv(x), size=x.shape[2:], mode="trilinear")
        return y if x.shape[2] % 2 == 0 else -y

    fast = cuboid.torch.compile(Function(forward), torch.randn(1, 1, 8, 6, 10), dynamic=True)
    x = torch.randn(3, 1, 6, 7, 5)
    assert_close(fast(x), forward(x), **CLOSE)
    with pytest.raises(cuboid.InvalidError, match=r'"x" \[3, 1, 5, 7, 5\].*x.shape\[2\]'):
        fast(x[:, :, 1:])


class OldSwish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)


def test_the_exporter_serves_a_convolution_without_a_bias(caplog):
    module, x = nn.Conv3d(2, 3, 3, bias=False), torch.randn(1, 2, 4, 5, 6)
    with caplog.at_level("INFO", "cuboid"):
        assert_close(cuboid.torch.compile(module, x)(-x), module(-x), **CLOSE)
    assert "does not serve" not in caplog.text


def test_old_code():
    module = Function(lambda x: OldSwish.apply(x).view(int(x.size(0)), -1))
    x = torch.randn(2, 3, 4)
    assert_close(cuboid.torch.compile(module, x)(-x), module(-x), **CLOSE)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_a_scripted_module_goes_through_the_tracer():
    module = torch.jit.script(nn.Sequential(nn.Conv3d(1, 2, 3), nn.ReLU()))
    x = torch.randn(1, 1, 4, 4, 4)
    assert_close(cuboid.torch.compile(module, x)(input=-x), module(-x), **CLOSE)


def exported_with(function, error):
    return Function(lambda x: function(x + error if torch.onnx.is_in_onnx_export() else x))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_gross_difference_is_an_error(only_tracer, precision):
    with pytest.raises(cuboid.UnsupportedError, match='"output" is off by up to 1,'):
        cuboid.torch.compile(exported_with(torch.relu, 1), torch.ones(2), precision=precision)


@pytest.mark.parametrize(
    ("module", "example"),
    [
        pytest.param(exported_with(torch.relu, 0.005), torch.ones(2), id="small"),
        pytest.param(
            exported_with(torch.argmax, torch.tensor([0, 5])), torch.tensor([2.0, 1]), id="label"
        ),
        pytest.param(
            Function(lambda x: x * 2 if torch.onnx.is_in_onnx_export() else x),
            torch.zeros(2),
            id="hidden",
        ),
    ],
)
def test_a_difference_that_has_no_excuse_is_an_error(only_tracer, module, example):
    with pytest.raises(cuboid.UnsupportedError, match="more than rounding"):
        cuboid.torch.compile(module, example)


@pytest.mark.parametrize(
    ("module", "example"),
    [
        pytest.param(exported_with(lambda x: (x > 0).float(), 1e-6), torch.zeros(99), id="mask"),
        pytest.param(
            exported_with(lambda x: x.argmax(0), torch.tensor([0, 1e-6])), torch.ones(2), id="label"
        ),
        pytest.param(
            exported_with(lambda x: x * x.argmax(0), torch.tensor([0, 1e-6])),
            torch.ones(2),
            id="tie",
        ),
    ],
)
def test_a_difference_that_has_an_excuse_is_a_warning(only_tracer, module, example):
    with pytest.warns(cuboid.CuboidWarning, match="differs from the module"):
        cuboid.torch.compile(module, example)


def test_a_refusal_is_a_public_error_and_prints_nothing(capfd):
    with pytest.raises(cuboid.UnsupportedError) as raised:
        cuboid.torch.compile(Function(torch.lgamma), torch.ones(2))
    assert raised.type is cuboid.UnsupportedError
    assert capfd.readouterr() == ("", "")


def test_only_the_exporting_thread_is_silenced(capsys, caplog):
    def talk(word):
        print(word)
        warnings.warn(word, stacklevel=1)
        logging.getLogger("onnxscript").warning(word)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with quietly():
            talk("exporter")
            logging.getLogger("application").warning("own")
            (other := threading.Thread(target=talk, args=["other"])).start()
            other.join()
        talk("after")
    assert capsys.readouterr().out.split() == ["other", "after"]
    assert [str(each.message) for each in caught] == ["other", "after"]
    assert caplog.messages == ["own", "other", "after"]


def test_the_package_does_not_import_unittest():
    sources = list(Path(cuboid.__file__).resolve().parent.rglob("*.py"))
    assert "_pools.py" in [each.name for each in sources]
    assert [each.name for each in sources if "unittest" in each.read_text()] == []


def test_numpy_integers_are_numbers(only_tracer):
    module, x = Function(lambda x, times: x * times), torch.randn(2, 3)
    fast = torch2trt(module, [x, np.int64(3)], max_shapes=[np.array([4, 3])])
    assert_close(fast(x[[0, 1, 0]], np.int32(3)), x[[0, 1, 0]] * 3)
    with pytest.raises(cuboid.InvalidError, match='"times" is 4'):
        fast(x, np.int64(4))


def test_open_axes_are_named_after_their_input(nested):
    shapes = {port.name: port.shape for port in nested[1].engine.inputs}
    assert shapes["batch.clips.0"] == ("batch.clips.0_0", 2, 3, 4, 5)


def test_training_mode_is_left_as_it_was(only_tracer):
    module, x = nn.Sequential(nn.BatchNorm3d(2), nn.Dropout()), torch.randn(2, 2, 3, 3, 3)
    with pytest.warns(cuboid.CuboidWarning, match="training mode"):
        fast = cuboid.torch.compile(module, x)
    assert module[1].training
    assert module[0].num_batches_tracked == 0
    assert_close(fast(x), module.eval()(x), **CLOSE)


def test_what_cannot_be_an_engine_is_refused():
    with pytest.raises(cuboid.InvalidError, match="lazy layers"):
        cuboid.torch.compile(nn.LazyLinear(2), torch.ones(2))
    with pytest.raises(cuboid.UnsupportedError, match=r'(?s)Det.*backend="cuboid"'):
        cuboid.torch.compile(Function(torch.det), torch.ones(2, 2))
    with pytest.raises(cuboid.InvalidError, match='names "y"'):
        cuboid.torch.compile(nn.ReLU(), torch.ones(2), dynamic={"y": [0]})
    with pytest.raises(cuboid.InvalidError, match="fp17"):
        cuboid.torch.compile(nn.ReLU(), torch.ones(2), precision="fp17")


def test_an_engine_takes_and_gives_tensors(nested):
    batch, mask = nested_example(2)
    inputs = {"batch.clips.0": batch["clips"][0], "batch.clips.1": batch["clips"][1], "mask": mask}
    inputs = {port.name: inputs.get(port.name, torch.ones(1)) for port in nested[1].engine.inputs}
    inputs["mask"] = mask.transpose(2, 4).contiguous().transpose(2, 4)
    assert_close(nested[1].engine.run(inputs)["output.y"], nested[0](batch, mask=mask)["y"])


def test_torch2trt_takes_names_and_ranges(only_tracer):
    module = nn.Conv3d(1, 2, 3)
    ranges = {"min_shapes": [(1, 1, 4, 4, 4)], "max_shapes": [(1, 1, 4, 9, 4)]}
    fast = torch2trt(module, [torch.randn(1, 1, 4, 4, 4)], ["video"], ["logits"], **ranges)
    assert [port.name for port in fast.engine.inputs + fast.engine.outputs] == ["video", "logits"]
    loaded, x = TRTModule(), torch.randn(1, 1, 4, 7, 4)
    loaded.load_state_dict(fast.state_dict())
    assert_close(loaded(x), module(x), **CLOSE)
    assert (loaded.input_names, loaded.output_names) == (["video"], ["logits"])
    assert_close(TRTModule(fast.engine, ["video"], ["logits"])(x), module(x), **CLOSE)
    with pytest.raises(cuboid.InvalidError, match="video"):
        TRTModule(engine=fast.engine, input_names=["x"])


def test_torch2trt_calibrates_int8_on_a_dataset(only_tracer):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv1d(32, 32, 3), nn.ReLU(), nn.Conv1d(32, 32, 3)).eval()
    x, *others = torch.rand(9, 1, 32, 20)
    dataset = [[each] for each in others]
    fast = torch2trt(module, [x], int8_mode=True, int8_calib_dataset=dataset)
    assert len(fast.engine.calibration["integer_layers"]) == 2
    assert 1e-4 < (fast(x) - module(x)).norm() / module(x).norm() < 0.02


def test_torch2trt_reports_what_it_does_not_honour(only_tracer):
    ignored = {"int8_mode": True, "max_workspace_size": 1 << 30, "qat_mode": True}
    with pytest.warns(cuboid.CuboidWarning) as caught:
        fast = torch2trt(nn.ReLU(), [torch.randn(1, 3)], use_onnx=True, fp16_mode=True, **ignored)
    [message] = (str(warning.message) for warning in caught)
    assert [name for name in [*ignored, "use_onnx", "fp16_mode"] if name in message] == [*ignored]
    assert cuboid.inspect(fast.engine)["precision"] == "fp16"


@pytest.mark.parametrize("allows, wanted", [(True, "tf32"), (False, "fp32")])
def test_pytorchs_setting_of_tf32_is_heeded(only_tracer, monkeypatch, allows, wanted):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allows)
    module, x = nn.Conv1d(8, 8, 1), torch.randn(1, 8, 4)
    for fast in (cuboid.torch.compile(module, x), torch2trt(module, [x])):
        moved = cuboid.build(fast.engine.serialize(), target="sm_86")
        assert cuboid.inspect(moved)["precision"] == wanted


def test_segment_takes_a_compiled_module():
    torch.manual_seed(0)
    module, scan = nn.Conv3d(1, 3, 3, padding=1).eval(), torch.randn(1, 1, 6, 7, 8)
    recipe = {"affine": np.eye(4), "axes": "ijk", "intensity": "none", "device": "cpu"}
    labels = cuboid.segment(cuboid.torch.compile(module, scan), scan[0], **recipe)
    np.testing.assert_array_equal(labels, module(scan)[0].argmax(0))

    branching = Function(lambda x: x * 2 if x.shape[2] < 8 else -x).eval()
    fast = cuboid.torch.compile(branching, scan, dynamic={"x": [2]})
    with pytest.raises(cuboid.InvalidError, match="only its calls check"):
        cuboid.segment(fast, scan[0], **recipe)
