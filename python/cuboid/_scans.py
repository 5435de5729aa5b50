"""A scan that is an array, as a file that the library reads."""

import numpy as np
from numpy.typing import ArrayLike

from ._errors import InvalidError

_NRRD_FLOATS = {"float32": "float", "float64": "double"}


def _checked_affine(affine: ArrayLike) -> np.ndarray:
    matrix = np.asarray(affine, np.float64)
    if matrix.shape != (4, 4) or not np.array_equal(matrix[3], [0, 0, 0, 1]):
        raise InvalidError("the affine must be 4x4, with the last row 0, 0, 0, 1")
    if not np.isfinite(matrix).all() or np.linalg.det(matrix) == 0:
        raise InvalidError("the affine is flat or not finite")
    return matrix


def _checked_voxels(scan: ArrayLike) -> np.ndarray:
    voxels = np.asarray(scan)
    if voxels.dtype.kind not in "biuf" or voxels.ndim not in (3, 4) or voxels.size == 0:
        raise InvalidError(
            f"the scan is {voxels.dtype.name}{list(voxels.shape)}, but must be real numbers, "
            "[i, j, k] or [channels, i, j, k]"
        )
    is_stored = voxels.dtype.kind in "iu" or voxels.dtype.name in _NRRD_FLOATS
    return voxels.astype(voxels.dtype.newbyteorder("<") if is_stored else "<f4", copy=False)


def write_nrrd(path: str, scan: ArrayLike, affine: ArrayLike) -> None:
    voxels = _checked_voxels(scan)
    channels = voxels if voxels.ndim == 4 else voxels[None]
    *directions, origin = (str(tuple(column)) for column in _checked_affine(affine)[:3].T.tolist())
    header = (
        f"NRRD0004\ntype: {_NRRD_FLOATS.get(voxels.dtype.name, voxels.dtype.name)}\ndimension: 4\n"
        f"sizes: {' '.join(map(str, channels.shape[1:]))} {len(channels)}\nspace: RAS\n"
        f"space directions: {' '.join(directions)} none\nspace origin: {origin}\n"
        "endian: little\nencoding: raw\n\n"
    )
    with open(path, "wb") as file:
        file.write(header.encode())
        for channel in channels:
            for plane in channel.T:
                file.write(plane.tobytes())
