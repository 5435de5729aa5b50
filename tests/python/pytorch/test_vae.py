"""compile_vae, against diffusers itself on small autoencoders with random weights."""

import copy
import enum
import sys

import pytest
import torch
from torch.testing import assert_close

import cuboid

diffusers = pytest.importorskip("diffusers")


def wan():
    return diffusers.AutoencoderKLWan(
        base_dim=4, z_dim=4, dim_mult=[1, 2], num_res_blocks=0, temperal_downsample=[True]
    )


def cogvideox():
    return diffusers.AutoencoderKLCogVideoX(
        down_block_types=("CogVideoXDownBlock3D",) * 2,
        up_block_types=("CogVideoXUpBlock3D",) * 2,
        block_out_channels=(4, 8),
        latent_channels=4,
        layers_per_block=0,
        norm_num_groups=2,
        temporal_compression_ratio=2,
    )


@pytest.mark.parametrize(("make", "lengths"), [(wan, (5, 1, 2)), (cogvideox, (4, 2))])
def test_any_number_of_frames_decodes_as_in_diffusers(make, lengths, monkeypatch):
    if make is cogvideox:  # the tracer is much the faster, but lacks Wan's upsampling
        monkeypatch.setitem(sys.modules, "onnxscript", None)
    torch.manual_seed(0)
    vae = make().eval()
    vae.enable_tiling()
    fast = cuboid.torch.compile_vae(vae, precision="fp32", tune=False)
    assert (vae.use_tiling, fast.use_tiling) == (True, False)
    assert isinstance(fast, type(vae))
    assert fast.state_dict().keys() == vae.state_dict().keys()
    vae.disable_tiling()
    for frames in lengths:
        z = torch.randn(1, 4, frames, 3, 4)
        with torch.inference_mode():
            wanted, got = vae.decode(z).sample, fast.decode(z, return_dict=False)[0]
        assert_close(got, wanted, atol=1e-4, rtol=1e-4)
        engines = [each.module.engine for each in fast.decoder.forward._engines.values()]
        assert sum(hasattr(each._per_thread, "context") for each in engines) == 1


def test_maisis_pieces_are_rejoined_under_autocast(monkeypatch):
    maisi = pytest.importorskip("monai.apps.generation.maisi.networks.autoencoderkl_maisi")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    torch.manual_seed(0)
    vae = maisi.AutoencoderKlMaisi(3, 1, 1, [0], [4], [False], 2, 2, num_splits=2).eval()
    fast, z = cuboid.torch.compile_vae(vae, precision="fp32"), torch.randn(1, 2, 8, 3, 4)
    with torch.no_grad():
        wanted = vae.decode(z)
        assert_close(fast.decode(z), wanted, atol=1e-4, rtol=1e-4)
        with torch.autocast("cpu", torch.float16):
            assert_close(fast.decode(z), wanted.half(), atol=2e-2, rtol=2e-2)


def test_easyanimates_caches_in_attributes_follow_its_resets(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    torch.manual_seed(0)
    vae = diffusers.AutoencoderKLMagvit(
        latent_channels=4,
        block_out_channels=(4, 4),
        down_block_types=["SpatialTemporalDownBlock3D"] * 2,
        up_block_types=["SpatialTemporalUpBlock3D"] * 2,
        layers_per_block=1,
        norm_num_groups=2,
    ).eval()
    fast = cuboid.torch.compile_vae(vae, precision="fp32", tune=False)
    for frames in (1, 1, 3, 2):
        z = torch.randn(1, 4, frames, 3, 4)
        with torch.inference_mode():
            assert_close(fast.decode(z).sample, vae.decode(z).sample, atol=1e-4, rtol=1e-4)
    assert len(fast.decoder.forward._engines) == 2


class Framewise(torch.nn.Module):
    """`start` is the autoencoder's code before each frame, and `step` the decoder's."""

    class Decoder(torch.nn.Module):
        def __init__(self, step):
            super().__init__()
            self.inner, self.step = torch.nn.Conv3d(3, 3, 1), step
            self.register_buffer("total", torch.zeros(1, 3, 1, 3, 3))
            self.past, self.history, self.is_first = None, [], True

        def forward(self, z, *rest):
            return self.step(self, self.inner(z), *rest)

    def __init__(self, start, step):
        super().__init__()
        self.decoder, self.start = self.Decoder(step), start
        self.eval().requires_grad_(False)

    def decode(self, z):
        frames = enumerate(z.split(1, 2))
        return torch.cat([self.decoder(x, *self.start(self, i, x) or ()) for i, x in frames], 2)


def flags(vae, number, _):
    vae.decoder.is_first = number == 0


def keeps_the_first(decoder, y):
    if decoder.is_first:
        decoder.past = y
    return y + decoder.past


def sets_a_tensor(vae, _, x):
    vae.decoder.inner.shift = x.flip(1)


def clears(vae, number, _):
    if number == 0:
        vae.decoder.history.clear()


def lends_a_list(vae, number, _):
    if number == 0:
        vae.lent = vae.decoder.history = []
    if number == 2:
        vae.lent.clear()


def appends(decoder, y):
    decoder.history[:] = [*decoder.history[-1:], y]
    return sum(decoder.history)


def zeroes(vae, number, _):
    if number == 0:
        vae.decoder.total = torch.zeros(1, 3, 1, 3, 3)


def adds(decoder, y):
    decoder.total = decoder.total + y
    return decoder.total.tanh()


Stage = enum.Enum("Stage", "FIRST LATER")


def restarts(vae, number, _):
    if number == 0:
        vae.decoder.past = Stage.FIRST


def advances(decoder, y):
    stage, decoder.past = decoder.past, Stage.LATER
    return y * stage.value


@pytest.mark.parametrize(
    ("start", "step"),
    [
        (flags, lambda decoder, y: y if decoder.is_first else -y),
        (flags, keeps_the_first),
        (sets_a_tensor, lambda decoder, y: y + decoder.inner.shift),
        (clears, appends),
        (lends_a_list, appends),
        (zeroes, adds),
        (restarts, advances),
        (lambda _, __, x: [[x.flip(1)]], lambda _, y, skips: y + skips[0]),
    ],
)
def test_what_an_autoencoder_tells_its_decoder_is_followed(start, step):
    vae = Framewise(start, step)
    fast = cuboid.torch.compile_vae(copy.deepcopy(vae), precision="fp32", tune=False)
    for frames in (4, 1, 3):
        z = torch.randn(1, 3, frames, 3, 3)
        assert_close(fast.decode(z), vae.decode(z), atol=1e-5, rtol=1e-5)


def test_a_past_in_attributes_is_kept_under_autocast():
    vae, z = Framewise(flags, keeps_the_first), torch.randn(2, 1, 3, 3, 3, 3)
    fast = cuboid.torch.compile_vae(copy.deepcopy(vae), tune=False)
    for latents in z.bfloat16():
        with torch.autocast("cpu", torch.bfloat16):
            assert_close(fast.decode(latents), vae.decode(latents), atol=3e-2, rtol=3e-2)


def test_a_buffer_that_was_replaced_is_read_and_left_alone():
    vae, z = Framewise(flags, lambda decoder, y: y + decoder.total), torch.randn(1, 3, 1, 3, 3)
    fast = cuboid.torch.compile_vae(copy.deepcopy(vae), precision="fp32", tune=False)
    fast.decode(z)
    fast.decoder.total = vae.decoder.total = torch.randn_like(z)
    assert_close(fast.decode(z), vae.decode(z))
    assert fast.decoder.total is vae.decoder.total


def test_a_hook_on_the_decoder_runs_once():
    vae, z = Framewise(flags, lambda _, y: y), torch.randn(1, 3, 1, 3, 3)
    vae.decoder.register_forward_hook(lambda _, __, y: y + 1)
    assert_close(cuboid.torch.compile_vae(vae, precision="fp32").decode(z), vae.decode(z))


def shares_a_list(vae, number, _):
    vae.decoder.history = vae.decoder.inner.history = [number]


@pytest.mark.parametrize(
    ("start", "step", "words"),
    [
        (flags, lambda decoder, y: decoder.total.copy_(y) + 1, r"writes into decoder\.total"),
        (shares_a_list, lambda _, y: y, "are one list"),
        (flags, lambda decoder, y: setattr(decoder, "past", iter(y)) or y, r"decoder\.past"),
    ],
)
def test_a_past_that_engines_cannot_follow_is_refused(start, step, words):
    fast = cuboid.torch.compile_vae(Framewise(start, step))
    with pytest.raises(cuboid.UnsupportedError, match=words):
        fast.decode(torch.randn(1, 3, 2, 3, 3))


class Cramped(torch.nn.Module):
    """An autoencoder that PyTorch cannot run on a whole picture."""

    class Decoder(torch.nn.Conv3d):
        most_rows = 2

        def forward(self, z, cache):
            if z.shape[-2] > self.most_rows and not torch.compiler.is_compiling():
                raise torch.OutOfMemoryError
            window = torch.cat([cache[0] if cache else z, z], 2)
            cache[:] = [z]
            return super().forward(window)

    def __init__(self):
        super().__init__()
        self.decoder = self.Decoder(2, 3, (2, 3, 3), padding=(0, 1, 1))

    def decode(self, z):
        cache = []
        return torch.cat([self.decoder(frame, cache) for frame in z.split(1, 2)], 2)


def test_a_chunk_beyond_pytorchs_memory_is_checked_on_a_corner():
    vae, z = Cramped().requires_grad_(False), torch.randn(1, 2, 3, 7, 9)
    got = cuboid.torch.compile_vae(vae, precision="fp32").decode(z)
    vae.decoder.most_rows = 7
    assert_close(got, vae.decode(z), atol=1e-4, rtol=1e-4)


def test_what_is_no_autoencoder_is_refused():
    with pytest.raises(cuboid.InvalidError, match=r"pipe\.vae"):
        cuboid.torch.compile_vae(torch.nn.ReLU())
