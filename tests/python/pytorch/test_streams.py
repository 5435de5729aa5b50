"""States in ONNX files, and derived streams, against PyTorch on whole clips."""

import io
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cuboid

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


class Net(nn.Module):
    """`function` gets the clip and then the layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.eval().requires_grad_(False)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def exported(net, *shapes, names=("x",), outputs=None, open_axes=()):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            net,
            tuple(map(torch.zeros, shapes)),
            file,
            dynamo=False,
            input_names=list(names),
            output_names=outputs,
            dynamic_axes={name: {axis: f"n{axis}" for axis in open_axes} for name in names},
        )
    return file.getvalue()


def built(model, **options):
    return cuboid.build(model, precision="fp32", tune=False, **options)


def conv(time=3, ins=8, outs=8, pad=0, stride=1, dilation=1):
    return nn.Conv3d(ins, outs, (time, 3, 3), (stride, 1, 1), (pad, 1, 1), (dilation, 1, 1))


def before(x, count, **how):
    return F.pad(x, (0, 0, 0, 0, count, 0), **how)


def causal(x, *layers):
    for layer in layers:
        x = layer(before(x, (layer.kernel_size[0] - 1) * layer.dilation[0])).tanh()
    return x


def shifted(x, a):
    return a(torch.cat([before(x[:, :3], 1)[:, :, :-1], x[:, 3:]], 1))


def each_frame(x, a, b):
    n, c, t, h, w = x.shape
    y = a(x.transpose(1, 2).reshape(n * t, c, h, w))
    return causal(y.reshape(n, t, -1, h, w).transpose(1, 2), b)


def attends_in_frames(x, a, b):
    y = causal(x, a).flatten(3).permute(0, 2, 3, 1)
    return b((y @ y.transpose(2, 3)).softmax(-1) @ y).permute(0, 3, 1, 2)


def recurrent(x, a, b):
    return b(a(x).mean((3, 4)).transpose(1, 2))[0].transpose(1, 2)


def from_ones(x, a):
    ones = torch.ones(1, x.shape[0], 5)
    return a(x.mean((3, 4)).transpose(1, 2), ones)[0].transpose(1, 2)


def shuffled(x, a, b):
    y = causal(x, a)
    n, _, t, h, w = y.shape
    return causal(
        y.reshape(n, 2, 8, t, h, w).permute(0, 2, 3, 1, 4, 5).reshape(n, 8, 2 * t, h, w), b
    )


def u_net(x, a, b):
    return causal(x + F.interpolate(causal(x, a), scale_factor=(2.0, 1.0, 1.0)), b)


torch.manual_seed(0)
UP = nn.ConvTranspose3d(8, 8, (4, 1, 1), (2, 1, 1))
# Each with the frames of its shortest run, and its delay.
STREAMS = {
    "causal": (Net(causal, conv(), conv(dilation=2), conv(2, outs=3)), 1, 0),
    "strided": (Net(causal, conv(stride=2), conv(), conv(stride=3)), 6, 0),
    "unpadded": (Net(lambda x, a, b: b(a(x).relu()), conv(), conv(4, stride=2)), 2, 2),
    "residual": (Net(lambda x, a, b: x[:, :, 2:-2] + b(a(x).relu()), conv(), conv()), 1, 4),
    "causal_behind_unpadded": (Net(lambda x, a, b: causal(a(x), b), conv(), conv()), 1, 2),
    "chomped": (Net(lambda x, a, b: b(a(x)[:, :, :-2])[:, :, :-2], conv(pad=2), conv(pad=2)), 1, 0),
    "replicated": (Net(lambda x, a, b: b(before(a(x), 2, mode="replicate")), conv(), conv()), 1, 2),
    "first_repeated": (Net(lambda x, a: a(torch.cat([x[:, :, :1]] * 2 + [x], 2)), conv()), 1, 0),
    "first_tiled": (
        Net(lambda x, a: a(torch.cat([x[:, :, :1].repeat(1, 1, 2, 1, 1), x], 2)), conv()),
        1,
        0,
    ),
    "zeros_joined": (
        Net(lambda x, a: a(torch.cat([torch.zeros_like(x[:, :, :2]), x], 2)), conv()),
        1,
        0,
    ),
    "filled": (Net(lambda x, a: a(before(x, 2, value=0.5)), conv()), 1, 0),
    "padded_early": (Net(lambda x, a: a(before(x, 2).sigmoid()), conv()), 1, 2),
    "shifted": (Net(shifted, conv(1)), 1, 0),
    "pooled": (Net(lambda x: F.avg_pool3d(F.max_pool3d(x, (2, 1, 1)), (3, 2, 2), 1)), 2, 2),
    "max_causal": (Net(lambda x: F.max_pool3d(x, 3, 1, 1)[:, :, :-1]), 1, 1),
    "thinned": (Net(lambda x, a: causal(x[:, :, 1::2], a), conv()), 2, 0),
    "each_frame": (Net(each_frame, nn.Conv2d(8, 8, 3, 1, 1), conv()), 1, 0),
    "attention": (Net(attends_in_frames, conv(), nn.LayerNorm(8)), 1, 0),
    "recurrent": (Net(recurrent, conv(1), nn.LSTM(8, 5, batch_first=True)), 1, 0),
    "recurrent_late": (Net(recurrent, conv(), nn.GRU(8, 5, batch_first=True)), 1, 2),
    "recurrent_from_ones": (Net(from_ones, nn.GRU(8, 5, batch_first=True)), 1, 0),
    "summed": (Net(lambda x, a: a(x).cumsum(2), conv()), 1, 2),
    "u_net": (Net(u_net, conv(stride=2), conv()), 2, 0),
    "transposed": (Net(lambda x, a: a(x)[:, :, :-2], UP), 1, 0),
    "shuffled": (Net(shuffled, conv(outs=16), conv()), 1, 0),
}


@pytest.mark.parametrize("open_axes", [(), (0, 2, 3)], ids=["fixed", "open"])
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_gives_what_the_whole_clip_does(name, open_axes):
    net, stride, delay = STREAMS[name]
    engine = built(exported(net, (1, 8, 12, 4, 5), open_axes=open_axes), stream={"x": 2})
    assert (engine.outputs[0].time_axis, engine.outputs[0].delay) == (2, delay)
    for runs in ([1] * 12, [1, 3, 1, 1, 6]):
        x = torch.randn(2 if open_axes else 1, 8, 12 * stride, 4, 5)
        parts = x.split([stride * each for each in runs], 2)
        got, wanted = torch.cat([engine.push(part.contiguous()) for part in parts], 2), net(x)
        assert got.shape[2] >= wanted.shape[2] - delay
        frames = min(got.shape[2], wanted.shape[2])
        assert_close(got[:, :, :frames], wanted[:, :, :frames], **CLOSE)
        engine.reset()


def resident_pages():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1])


def test_ten_thousand_frames_take_level_memory():
    net = STREAMS["causal"][0]
    engine = built(exported(net, (1, 8, 12, 4, 5)), stream=2, threads=1)
    x = torch.randn(10_000, 1, 8, 1, 4, 5).numpy()
    y = np.ones((10_000, 1, 3, 1, 4, 5), np.float32)
    for number, frame in enumerate(x):
        engine.run(frame, out=y[number])
        if number == 500:
            early = resident_pages()
    assert resident_pages() - early < 64
    wanted = net(torch.from_numpy(np.concatenate(x, 2)))
    assert_close(torch.from_numpy(np.concatenate(y, 2)), wanted, **CLOSE)


def excited(x, a):
    return (y := causal(x, a)) * y.mean((2, 3, 4), keepdim=True).sigmoid()


@pytest.mark.parametrize("open_axes", [(), (2,)], ids=["fixed", "open"])
@pytest.mark.parametrize(
    ("net", "words"),
    [
        (
            Net(lambda x, a, b: b(causal(x, a)), conv(), conv(pad=1)),
            "layers.1/Conv.* after the clip",
        ),
        (Net(lambda x, a: a(x), nn.GroupNorm(2, 8)), "layers.0.* time"),
        (Net(lambda x, a: a(x), nn.InstanceNorm3d(8)), "layers.0.* statistics over time"),
        (Net(excited, conv()), "ReduceMean.* statistics over time"),
        (Net(lambda x: x.softmax(2)), "Softmax.* mixes"),
        (Net(lambda x: x.flip(2)), "Slice"),
        (Net(lambda x: x - x[:, :, -1:]), "Slice.* place in the clip"),
        (Net(lambda x: x * torch.arange(x.shape[2])[:, None, None]), "of the clip|in the clip"),
        (Net(lambda x: before(x, 2, mode="reflect")), "Pad.* later frames"),
        (Net(recurrent, conv(1), nn.GRU(8, 5, batch_first=True, bidirectional=True)), "backwards"),
    ],
)
def test_what_cannot_be_exact_is_named(net, words, open_axes):
    with pytest.raises(cuboid.UnsupportedError, match=words):
        built(exported(net, (1, 8, 12, 4, 5), open_axes=open_axes), stream=2)


def classifies(x, a, b, c):
    return c(b(a(x).relu()).relu().mean((2, 3, 4)))


def frames_then_lstm(x, a, b):
    y = a(x.transpose(1, 2).flatten(0, 1)).relu().mean((2, 3))
    return b(y.reshape(len(x), -1, 8))[0][:, -1]


@pytest.mark.parametrize("step", [1, 2, 3, 5])
@pytest.mark.parametrize(
    "net",
    [
        Net(classifies, conv(), conv(), nn.Linear(8, 4)),
        Net(classifies, conv(stride=2), conv(2, stride=2), nn.Linear(8, 4)),
        Net(classifies, conv(), conv(pad=1), nn.Linear(8, 4)),
        Net(lambda x, a: F.max_pool3d(a(x), 2).flatten(1), conv()),
        Net(frames_then_lstm, nn.Conv2d(8, 8, 3), nn.LSTM(8, 4, batch_first=True)),
    ],
)
def test_a_stream_with_a_step_gives_each_clips_result(net, step):
    engine = built(exported(net, (2, 8, 12, 4, 5)), stream=2, stream_step=step)
    x = torch.randn(2, 8, 30, 4, 5)
    for end in range(step, 31, step):
        got = engine.push(x[:, :, end - step : end].contiguous())
        if end < 12:
            assert got is None
        else:
            assert_close(got, net(x[:, :, end - 12 : end]), **CLOSE)


def test_contexts_have_their_own_past_and_a_shape_needs_a_reset():
    net = STREAMS["strided"][0]
    model = exported(net, (1, 8, 12, 4, 5), open_axes=(3,))
    engine = cuboid.load(built(model, stream=2).serialize(), precision="fp32")
    first, second = engine.create_context(), engine.create_context()
    x, y = torch.randn(2, 1, 8, 12, 4, 5)
    first(x[:, :, :6].contiguous())
    assert_close(second(y), net(y), **CLOSE)
    with pytest.raises(cuboid.InvalidError, match="multiple of 6 frames"):
        first(x[:, :, :4].contiguous())
    with pytest.raises(cuboid.InvalidError, match="reset the context"):
        first(small := torch.randn(1, 8, 6, 3, 5))
    assert_close(first(x[:, :, 6:].contiguous()), net(x)[:, :, 1:], **CLOSE)
    first.reset()
    assert_close(first(small), net(small), **CLOSE)


def cached(x, past, total, a):
    window = torch.cat([past, x], 2)
    return a(window) + total, window[:, :, -2:], total + x.mean()


def with_caches():
    net, shapes = Net(cached, conv()), [(1, 8, 1, 4, 5), (1, 8, 2, 4, 5), (1,)]
    model = exported(net, *shapes, names=("x", "past", "total"), outputs=["y", "kept", "sum"])
    return net, shapes, model


@pytest.mark.parametrize("is_in_file", [False, True])
def test_an_onnx_model_names_its_states(is_in_file):
    net, shapes, model = with_caches()
    proto = onnx.load_from_string(model)
    onnx.helper.set_model_props(proto, {"cuboid.state": "past=kept, total=sum"})
    engine = built(proto) if is_in_file else built(model, state={"past": "kept", "total": "sum"})
    names = [
        [port.name for port in each] for each in (engine.inputs, engine.outputs, engine.states)
    ]
    assert names == [["x"], ["y"], ["past", "total"]]
    for _ in range(2):
        states = map(torch.zeros, shapes[1:])
        for x in torch.randn(9, *shapes[0]):
            wanted, *states = net(x, *states)
            assert_close(engine(x), wanted, **CLOSE)
        engine.reset()


def test_an_output_that_is_asked_for_is_given_and_kept():
    engine = built(with_caches()[2], state={"past": "kept", "total": "sum"}, outputs=["sum"])
    assert [float(engine(torch.ones(1, 8, 1, 4, 5))) for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"state": {"pest": "kept"}}, "inputs are: x, past, total"),
        ({"state": {"past": "y"}}, '"y" .* must be like the state "past"'),
        ({"state": "past"}, "h_in=h_out"),
        ({"stream": 2}, "must name an input"),
        ({"stream": {"x": 5}}, "axis 5"),
        ({"stream": {"x": 2}}, "extent 1"),
        ({"stream_step": 2}, "needs --stream"),
        ({"state": {"past": "kept"}, "stream": {"x": 3}}, "keeps state already"),
    ],
)
def test_wrong_options_say_what_is_wrong(options, words):
    with pytest.raises(cuboid.InvalidError, match=words):
        built(with_caches()[2], **options)


def test_the_run_command_drops_the_early_frames(tmp_path):
    net, x = STREAMS["residual"][0], torch.randn(1, 8, 20, 4, 5)
    (tmp_path / "net.onnx").write_bytes(exported(net, (1, 8, 12, 4, 5)))
    np.save(tmp_path / "x.npy", x)
    words = [sys.executable, "-m", "cuboid", "run", "net.onnx", "--stream=2", "--inputs=x.npy"]
    subprocess.run([*words, "-o", "y.npy"], cwd=tmp_path, check=True, capture_output=True)
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), net(x), **CLOSE)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_ten_thousand_frames_stay_right_and_level_on_a_gpu(precision, tolerance):
    net = STREAMS["causal"][0]
    model = exported(net, (1, 8, 12, 4, 5))
    engine = cuboid.build(model, stream=2, device="cuda", precision=precision, tune=False)
    x = torch.randn(10_000, 1, 8, 1, 4, 5, device="cuda")
    y = torch.ones(10_000, 1, 3, 1, 4, 5, device="cuda")
    for number, frame in enumerate(x):
        engine.run(frame, out=y[number])
        if number == 500:
            torch.cuda.synchronize()
            early, free = resident_pages(), torch.cuda.mem_get_info()[0]
    torch.cuda.synchronize()
    assert resident_pages() - early < 256
    assert torch.cuda.mem_get_info()[0] >= free  # nothing else may use the GPU meanwhile
    wanted = net(torch.cat(x.cpu().unbind(), 2))
    assert_close(torch.cat(y.cpu().unbind(), 2), wanted, atol=tolerance, rtol=tolerance)
