"""compile_vae, against diffusers itself on small autoencoders with random weights."""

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
        engines = [each.engine for each in fast.decoder.forward._engines.values()]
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
