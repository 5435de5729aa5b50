"""Exceptions and warnings."""

import inspect
import warnings


class Error(Exception):
    """The base of cuboid's exceptions."""


class InvalidError(Error, ValueError):
    """A model, an array or an option is wrong."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but cuboid cannot do it."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class DeviceError(Error, RuntimeError):
    """The driver, the GPU or NVRTC is missing, or has failed."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the GPU has too little memory."""


class CuboidWarning(UserWarning):
    """The category of cuboid's warnings."""


_BY_STATUS = {
    1: InvalidError,
    2: UnsupportedError,
    3: FileError,
    4: DeviceError,
    5: OutOfMemoryError,
}


def error_for(status: int, message: bytes) -> Error:
    """The exception for a `cuboid_status`. The extension calls it."""
    return _BY_STATUS.get(status, Error)(message.decode(errors="replace"))


def warn(message: str) -> None:
    """Warns at the user's line, however deep the call is."""
    level, frame = 1, inspect.currentframe()
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("cuboid", "contextlib", "torch"):
            break
        level, frame = level + 1, frame.f_back
    warnings.warn(message, CuboidWarning, stacklevel=level)
