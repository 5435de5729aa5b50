"""Segments or classifies many files on a Ray cluster, with one loaded engine in each worker.

>>> table = cuboid.ray.segment("net.engine", glob.glob("scans/*.nii.gz"), "labels")
>>> table["failures"]

Call `ray.init()` first, or set RAY_ADDRESS; with neither, this process does the work.
Every node must see the model, the files and the results' folder at the same paths.
"""

from collections.abc import Iterable, Mapping
from contextlib import closing

from .._commands import Report
from .._jobs import Scans
from .._options import Path, Progress
from ._cases import Study

try:
    from ._workers import run_on_cluster
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ModuleNotFoundError("cuboid.ray needs Ray; run `pip install ray`", name="ray") from error

__all__ = ["classify", "segment"]


def _run(study: Study, workers: int | None, progress: Progress | None) -> Report:
    rows = {case: study.finished_row(case) for case in study.cases}
    left = [case for case, row in rows.items() if row is None]
    skipped = len(rows) - len(left)
    with closing(run_on_cluster(study.settings, left, workers)) as outcomes:
        for done, (case, row) in enumerate(outcomes, skipped + 1):
            rows[case] = row
            if progress is not None:
                progress("files", done, len(rows))
    table = [row for row in rows.values() if row is not None]
    return {
        "cases": [row for row in table if "error" not in row],
        "failures": [row for row in table if "error" in row],
        "skipped": skipped,
    }


def segment(
    model: Path,
    scans: "Iterable[Scans] | Mapping[str, Scans]",
    folder: Path,
    *,
    workers: int | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Report:
    """Writes NAME.nii.gz and its report NAME.json into `folder`, for each scan or list of channels.

    NAME is the scan's own, or its key in a mapping. Options are the command's flags. Returns the
    rows of the finished `cases` and of the `failures`, and how many were `skipped` because an
    earlier call had finished them.
    """
    return _run(Study("segment", model, scans, folder, options), workers, progress)


def classify(
    model: Path,
    videos: "Iterable[Path] | Mapping[str, Path]",
    folder: Path,
    *,
    workers: int | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Report:
    """Writes the report NAME.json into `folder` for each video. The rest is as in `segment()`."""
    return _run(Study("classify", model, videos, folder, options), workers, progress)
