"""Writing a file whole or not at all, and what an engine may be written over."""

import contextlib
import os
import secrets
import stat

from ._errors import FileError, InvalidError
from ._options import Path, encode

ENGINE_MAGIC = b"\x89CUBOID\n"
_MODEL_ENDINGS = (".onnx", ".h5", ".hdf5", ".keras", ".pb", ".pbtxt", ".json", ".pt", ".pth")


def _cannot_write(path: Path, cause: str | None) -> FileError:
    return FileError(f'cannot write "{os.fsdecode(path)}": {cause}')


def check_engine_output(path: Path) -> None:
    name = os.fsdecode(encode(path))
    stem, ending = os.path.splitext(name)
    if ending.lower() in _MODEL_ENDINGS:
        raise InvalidError(
            f'the output "{name}" has a model\'s ending, but would be an engine; name it '
            f'"{stem}.engine", or write a model with cuboid.export()'
        )
    if not os.path.isdir(os.path.dirname(os.path.realpath(name))):
        raise _cannot_write(path, "its folder does not exist")
    if os.path.isdir(name):
        raise _cannot_write(path, "it is a folder")
    if not os.path.isfile(name):
        return
    try:
        with open(name, "rb") as file:
            start = file.read(len(ENGINE_MAGIC))
    except OSError as error:
        raise _cannot_write(path, error.strerror) from error
    if start not in (b"", ENGINE_MAGIC):
        raise InvalidError(
            f'the output "{name}" exists and is not an engine; choose another name, or delete it'
        )


def _take_permissions(descriptor: int, old: os.stat_result) -> None:
    mode = stat.S_IMODE(old.st_mode)
    try:
        os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # they were another group's
    os.fchmod(descriptor, mode)


def write_file(path: Path, content: bytes) -> None:
    """It keeps an older file's permissions, and a failure leaves that file untouched."""
    target = os.path.realpath(os.fsdecode(path))
    partial = os.path.join(os.path.dirname(target), f".cuboid-{secrets.token_hex(8)}.partial")
    try:
        old = os.stat(target) if os.path.exists(target) else None
        if old is not None and not stat.S_ISREG(old.st_mode):
            with open(target, "wb") as device:  # a rename would replace it
                device.write(content)
            return
        mode = 0o666 if old is None else 0o600
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if old is not None:
                _take_permissions(file.fileno(), old)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise _cannot_write(path, error.strerror) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
