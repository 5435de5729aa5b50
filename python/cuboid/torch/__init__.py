"""PyTorch modules as engines.

>>> fast = cuboid.torch.compile(module, (clip,), precision="fp16")
>>> scores = fast(clip)

`torch.compile(module, backend="cuboid")` needs no import.
"""

from ._compile import compile
from ._module import CompiledModule
from ._torch2trt import TRTModule, torch2trt
from ._vae import compile_vae

__all__ = ["CompiledModule", "TRTModule", "compile", "compile_vae", "torch2trt"]
