"""INT8, from a calibrator, its cache or dynamic ranges."""

import pytest
import torch
from scripting import DEVICE, engine_of, noise, run
from torch.nn import functional as F

from cuboid import tensorrt as trt

KERNEL, SAMPLES = noise(32, 32, 3, 3), noise(8, 1, 32, 6, 6).clamp(-2, 2)


class Calibrator(trt.IInt8MinMaxCalibrator):
    def __init__(self, samples, cache=None):
        trt.IInt8MinMaxCalibrator.__init__(self)
        self.samples, self.cache = iter(samples.to(DEVICE)), cache

    def get_batch(self, names):
        assert names == ["x"]
        self.batch = next(self.samples, None)
        return None if self.batch is None else [self.batch.data_ptr()]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


@pytest.fixture
def config(builder, network):
    x = network.add_input("x", trt.float32, (-1, 32, 6, 6))
    network.mark_output(network.add_convolution_nd(x, 32, (3, 3), KERNEL.numpy()).get_output(0))
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.INT8)
    profile = builder.create_optimization_profile()
    profile.set_shape("x", SAMPLES.shape[1:], SAMPLES.shape[1:], (2, 32, 6, 6))
    config.add_optimization_profile(profile)
    return config


def error_beyond(engine, largest):
    """An engine in INT8 clips what exceeds its input's range."""
    x = 3 * SAMPLES[0]
    [found], wanted = run(engine, x), F.conv2d(x.clamp(-largest, largest), KERNEL)
    return float(torch.linalg.norm(found - wanted) / torch.linalg.norm(wanted))


def test_a_calibrator_gives_the_scales_and_then_its_cache_does(network, config):
    config.int8_calibrator = first = Calibrator(SAMPLES)
    assert error_beyond(engine_of(network, config=config), 2) < 0.02
    assert first.cache.startswith(b"TRT-") and b"\nx: " in first.cache
    config.int8_calibrator = Calibrator(SAMPLES[:0], first.cache)
    assert error_beyond(engine_of(network, config=config), 2) < 0.02


def test_a_dynamic_range_gives_the_scale(network, config):
    network.get_input(0).dynamic_range = -1, 1
    assert error_beyond(engine_of(network, config=config), 1) < 0.02


@pytest.mark.parametrize("has_one_sample", [False, True])
def test_with_too_little_it_runs_in_floats_and_warns(network, config, log, has_one_sample):
    config.int8_calibrator = Calibrator(SAMPLES[:1]) if has_one_sample else None
    assert error_beyond(engine_of(network, config=config), 99) < 0.02
    assert "fp16" in log.warnings[0].lower()
