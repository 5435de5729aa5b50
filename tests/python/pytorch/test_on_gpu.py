"""Tensors that stay on the GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cuboid

CLOSE = {"atol": 1e-4, "rtol": 1e-3}


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.fixture(scope="module")
def pair():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv3d(2, 8, 3), nn.ReLU(), nn.MaxPool3d(2)).requires_grad_(False)
    x = torch.randn(2, 2, 6, 8, 10)
    fast = cuboid.torch.compile(module, x, dynamic=[0]).cuda()
    return lambda x: module(x.cpu()).cuda(), fast


def clips(count):
    return torch.randn(count, 2, 6, 8, 10, device="cuda")


def test_a_run_follows_the_work_on_the_callers_stream(pair):
    reference, fast = pair
    x, late = clips(3), clips(3)
    fast(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        y = fast(x.copy_(late)) + 1
    torch.cuda.synchronize()
    assert_close(y, reference(late) + 1, **CLOSE)


class LikeTensorFlow(OnlyDLPack):
    def __init__(self, tensor):
        def export(*, stream=None):
            if stream is not None:
                raise RuntimeError("it takes no stream")
            return tensor.__dlpack__(stream=-1)

        super().__init__(tensor)
        self.__dlpack__ = export


@pytest.mark.parametrize("form", [torch.as_tensor, OnlyDLPack, LikeTensorFlow])
def test_a_run_on_another_stream_follows_its_inputs_producer(pair, form):
    reference, fast = pair
    x, late, other = clips(3), clips(3), torch.cuda.Stream()
    fast.engine.run(x, stream=other)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        [y] = fast.engine.run(form(x.copy_(late)), stream=other).values()
    torch.cuda.synchronize()
    assert_close(torch.from_dlpack(y), reference(late), **CLOSE)


def test_a_captured_backend_follows_the_weights(pair):
    torch.compiler.reset()
    module, x = nn.Sequential(nn.Conv3d(2, 8, 3)).cuda().requires_grad_(False), clips(2)
    fast, graph = torch.compile(module, backend="cuboid"), torch.cuda.CUDAGraph()
    fast(x), module(x)
    with pytest.warns(cuboid.CuboidWarning, match="captured"), torch.cuda.graph(graph):
        y = fast(x)
    module[0].bias.data[3] = 9
    graph.replay()
    assert_close(y, module(x), atol=1e-2, rtol=1e-2)


def test_dlpack_goes_in_and_out(pair):
    reference, fast = pair
    x = clips(2)
    assert_close(torch.from_dlpack(fast.engine(OnlyDLPack(x))), reference(x), **CLOSE)
    out = torch.empty_like(reference(x))
    fast.engine.run(OnlyDLPack(x), out=OnlyDLPack(out), stream=torch.cuda.current_stream())
    assert_close(out, reference(x), **CLOSE)
    assert_close(torch.from_numpy(fast.engine(x.cpu().numpy())).cuda(), out)


def test_threads_run_one_engine_on_their_own_streams(pair):
    reference, fast = pair

    def work(count):
        with torch.cuda.stream(torch.cuda.Stream()):
            inputs = [clips(count) for _ in range(20)]
            for x, y in zip(inputs, list(map(fast, inputs)), strict=True):
                assert_close(y, reference(x), **CLOSE)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 3, 4]))


def test_a_tensor_on_the_wrong_device_is_named(pair):
    with pytest.raises(cuboid.InvalidError, match=r'"input" is on cpu.*cuda:0'):
        pair[1](clips(1).cpu())


def test_the_backend_runs_where_the_tensors_are(pair, operators_of):
    module, x = nn.Conv3d(2, 8, 3).requires_grad_(False), clips(2)
    wanted = module(x.cpu()).cuda()
    fast = torch.compile(module.cuda(), backend="cuboid", options={"precision": "fp16"})
    assert_close(fast(x), wanted, atol=1e-2, rtol=1e-2)
    assert "aten::convolution" not in operators_of(lambda: fast(x))


def test_the_backend_follows_uncounted_writes_and_builds_for_no_other_call(pair, caplog):
    torch.compiler.reset()
    module = nn.Sequential(nn.Conv3d(2, 8, 3), nn.BatchNorm3d(8)).requires_grad_(False).eval()
    module, x = module.cuda().to(memory_format=torch.channels_last_3d), clips(2)
    fast = torch.compile(module, backend="cuboid")
    for change in (
        lambda: None,
        lambda: module[0].weight.data[5, 1, 2, 0, 1].add_(3),
        lambda: (module.train()(x * 3 + 1), module.eval()),
    ):
        change()
        caplog.clear()
        with caplog.at_level("INFO", "cuboid"):
            for _ in range(2):
                assert_close(fast(x), module(x), atol=1e-2, rtol=1e-2)  # PyTorch uses TF32
        assert caplog.text.count("a whole graph runs in") == 1


def test_pools_that_are_spelled_out(pair):
    module = nn.Sequential(
        nn.AvgPool3d(2, 2, 1, divisor_override=3),
        nn.AdaptiveAvgPool3d((5, None, 7)),
        nn.AdaptiveMaxPool3d((3, 2, 4), return_indices=True),
    )
    fast = cuboid.torch.compile(module, clips(2), dynamic=[0, 2, 3, 4])
    x = torch.randn(3, 2, 9, 7, 11, device="cuda")
    assert_close(fast(x), module(x), **CLOSE)


def test_an_overflow_of_fp16_is_a_warning(pair):
    module, x = nn.Conv3d(8, 8, 1).cuda(), torch.full((1, 8, 2, 3, 4), 1e5, device="cuda")
    module.weight.data.fill_(1e4)
    with pytest.warns(cuboid.CuboidWarning, match='try precision="fp32"'):
        cuboid.torch.compile(module, x, precision="fp16")
