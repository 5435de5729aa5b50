"""Writing a file whole or not at all."""

import contextlib
import mmap
import os
import secrets

from ._errors import FileError
from ._options import Path


def write_file(path: Path, content: bytes | mmap.mmap) -> None:
    """A failure leaves an older file untouched."""
    target = os.path.realpath(path)
    partial = os.path.join(os.path.dirname(target), f".cuboid-{secrets.token_hex(8)}.partial")
    try:
        if os.path.exists(target) and not os.path.isfile(target):
            with open(target, "wb") as device:  # a rename would replace it
                device.write(content)
            return
        with open(partial, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise FileError(f'cannot write "{os.fspath(path)}": {error.strerror}') from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
