"""Whole jobs: a scan to a label map, and a video to actions."""

import contextlib
import functools
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._commands import Report, parse
from ._errors import Error, InvalidError
from ._models import Model, as_source
from ._options import Call, Path, Precision, Progress, encode
from ._scans import write_nrrd
from ._turns import Turns

Scans: TypeAlias = "Path | Sequence[Path]"
Videos: TypeAlias = "Path | Sequence[Path]"


class Job:
    """Segments or classifies file after file, with its engine loaded once.

    Options are the commands' flags. `on_result` takes each entry of a timeline as it comes, and the
    report then holds none. Calls from several threads take turns.
    """

    def __init__(
        self,
        model: Model,
        *,
        device: str | None = None,
        precision: Precision | None = None,
        progress: Progress | None = None,
        on_result: Callable[[Report], object] | None = None,
        **options: object,
    ) -> None:
        options.update(device=device, precision=precision)
        files = contextlib.ExitStack()
        weakref.finalize(self, files.close)
        source = files.enter_context(as_source(model, options))
        call = Call(options, progress, source)
        if on_result is not None:
            call.on_result = lambda entry: on_result(parse(entry))
        self._open = functools.partial(_native.Job, source.path, call)
        self._job = self._open()
        self._turns = Turns()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[_native.Job]:
        with self._turns.lock:
            if self._turns.was_cut_short:
                self._job, self._turns.was_cut_short = self._open(), False
            yield self._job

    @overload
    def segment(self, scans: Scans, output: Path) -> Report: ...
    @overload
    def segment(self, scans: ArrayLike, output: Path, *, affine: ArrayLike) -> Report: ...
    @overload
    def segment(self, scans: ArrayLike, *, affine: ArrayLike) -> np.ndarray: ...

    def segment(
        self, scans: Any, output: "Path | None" = None, *, affine: "ArrayLike | None" = None
    ) -> Report | np.ndarray:
        """Writes a scan's label map. Several scans are its channels; a folder is a batch.

        An array is [i, j, k] or [channels, i, j, k], and `affine` takes those to RAS millimetres,
        as in nibabel and MONAI. With no `output`, its labels [i, j, k] are returned.
        """
        if affine is not None:
            return self._segment_array(scans, output, affine)
        if hasattr(scans, "ndim") and scans.ndim > 1:
            raise InvalidError(
                "a scan is a file's path; give affine= too, or save an array as .npy"
            )
        if output is None:
            raise InvalidError("give the path of the labels; only an array's are returned")
        paths = [scans] if isinstance(scans, str | os.PathLike) else scans
        with self._turn() as job:
            return parse(job.segment(list(map(encode, paths)), encode(output)))

    def _segment_array(
        self, scan: ArrayLike, output: "Path | None", affine: ArrayLike
    ) -> Report | np.ndarray:
        with tempfile.TemporaryDirectory(prefix="cuboid-") as folder:
            path, labels = os.path.join(folder, "array"), os.path.join(folder, "labels.npy")
            write_nrrd(path, scan, affine)
            try:
                report = self.segment(path, labels if output is None else output)
            except Error as error:
                error.args = (str(error).replace(folder + os.sep, ""),)
                raise
            return np.load(labels).T if output is None else report | {"scans": []}

    def classify(self, video: Videos) -> Report:
        """Gives the `top` classes of a video, or with `every` its `timeline`.

        For a list of videos it gives their `cases`, and their `failures`.
        """
        with self._turn() as job:
            if isinstance(video, Sequence) and not isinstance(video, str | bytes):
                return parse(job.classify_each(list(map(encode, video))))
            return parse(job.classify(encode(video)))


@overload
def segment(model: Model, scans: "Scans | ArrayLike", output: Path, **options: Any) -> Report: ...
@overload
def segment(model: Model, scans: ArrayLike, *, affine: ArrayLike, **options: Any) -> np.ndarray: ...


def segment(
    model: Model, scans: Any, output: Any = None, *, affine: Any = None, **options: Any
) -> Report | np.ndarray:
    """Job(model, **options).segment(scans, output, affine=affine)"""
    return Job(model, **options).segment(scans, output, affine=affine)


def classify(model: Model, video: Videos, **options: Any) -> Report:
    """Job(model, **options).classify(video)"""
    return Job(model, **options).classify(video)
