"""An inference optimiser and runtime for 3D networks.

>>> engine = cuboid.build("model.onnx", precision="fp16")
>>> scores = engine(clip)

`cuboid.torch` compiles PyTorch modules, `cuboid.monai` makes engines of MONAI bundles,
`cuboid.ray` spreads many files over a cluster, and `cuboid.tensorrt` is TensorRT's API.
"""

import importlib
from types import ModuleType

try:
    from ._native import version as _version
except ImportError as error:
    if "libgomp" not in str(error):
        raise
    from _cuboid_launcher import NO_OPENMP

    raise ImportError(NO_OPENMP) from error

from ._commands import bench, check, compare, export, inspect
from ._context import Context, TensorInfo
from ._engine import Engine, build, load
from ._errors import (
    CuboidWarning,
    DeviceError,
    Error,
    FileError,
    InvalidError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._jobs import Job, classify, segment

__version__ = _version

__all__ = [
    "Context",
    "CuboidWarning",
    "DeviceError",
    "Engine",
    "Error",
    "FileError",
    "InvalidError",
    "Job",
    "OutOfMemoryError",
    "TensorInfo",
    "UnsupportedError",
    "bench",
    "build",
    "check",
    "classify",
    "compare",
    "export",
    "inspect",
    "load",
    "segment",
]


def __getattr__(name: str) -> ModuleType:
    """These work after `import cuboid`, which imports none of their libraries."""
    if name in ("monai", "ray", "tensorrt", "torch"):
        return importlib.import_module(f"cuboid.{name}")
    raise AttributeError(f"module 'cuboid' has no attribute {name!r}")
