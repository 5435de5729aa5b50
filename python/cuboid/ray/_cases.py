"""The cases of a study: their names, their results, and whether they are finished."""

import glob
import hashlib
import json
import os
import pathlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from .._commands import Report, check
from .._errors import FileError, InvalidError
from .._files import write_file
from .._jobs import Job
from .._options import Call, Path

Command: TypeAlias = Literal["segment", "classify"]

_FILE_OPTIONS = (
    "dataset",
    "ensemble",
    "labels",
    "plans",
    "plugin",
    "previous_labels",
    "recipe",
    "weights",
)
_IMPORT_OPTIONS = (
    "checkpoint",
    "cut",
    "folds",
    "outputs",
    "plugin",
    "previous_labels",
    "shape",
    "signature",
    "weights",
)
_ONE_CASE_OPTIONS = ("dump_prepared", "logits", "on_result", "preview", "save_recipe")
# A study that moves to other hardware need not start again.
_HARDWARE_OPTIONS = ("device", "memory", "threads")


def _paths(given: Any) -> list[str]:
    """Absolute, since a worker has a working folder of its own."""
    several = [given] if isinstance(given, str | os.PathLike) else given
    return [str(pathlib.Path(path).absolute()) for path in several]


def _state_of(paths: Iterable[str]) -> list[object]:
    """Changes when one of these files, or a file in one of these folders, is written."""
    state: list[object] = []
    for path in map(pathlib.Path, paths):
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            try:
                facts = file.stat()
            except OSError as error:
                raise FileError(f'cannot read "{file}": {error.strerror}') from error
            # A copy may keep the time of writing, but never that of the last change.
            state.append((file.name, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    return state


def _with_other_halves(paths: Iterable[str]) -> Iterator[str]:
    """A .hdr and an .img are read together."""
    for path in paths:
        yield path
        if match := re.fullmatch(r"(.*)\.(hdr|img)(\.gz)?", path, re.IGNORECASE | re.DOTALL):
            yield from sorted(glob.glob(glob.escape(match[1]) + ".[hHiI][dDmM][rRgG]*"))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Settings:
    """What all cases share."""

    command: Command
    model: str
    options: Mapping[str, object]
    digest: str  # of all that a result depends on, but for its own inputs


@dataclass(frozen=True)
class Case:
    name: str
    inputs: tuple[str, ...]
    output: str
    record: str  # holds its row. It is written last, and for a video it is the output

    def row(self, **outcome: object) -> Report:
        return {"name": self.name, "inputs": list(self.inputs), "output": self.output, **outcome}

    def source(self, settings: Settings) -> str:
        """Changes with whatever the result is made from."""
        return _digest(settings.digest, self.inputs, _state_of(_with_other_halves(self.inputs)))

    def check_record(self) -> None:
        """Scans have sidecar files of the same name."""
        try:
            content = pathlib.Path(self.record).read_bytes()
        except OSError:
            return  # writing it will say what is wrong, if anything is
        if content and b'"stamp":' not in content:
            raise InvalidError(
                f'"{self.record}" is there already, and is no row of cuboid.ray; choose another '
                "folder, or delete it first"
            )

    def keep(self, row: Report, source: str) -> None:
        record = dict(row, stamp=self._stamp(source))
        write_file(self.record, json.dumps(record, indent=1).encode() + b"\n")

    def kept_row(self, source: str) -> Report:
        """Fails unless the result is there, and is the one that `source` gave."""
        row: Report = dict(json.loads(pathlib.Path(self.record).read_bytes()))
        if row.pop("stamp", None) != self._stamp(source):
            raise ValueError("the result is out of date")
        return row

    def _stamp(self, source: str) -> str:
        labels = [] if self.output == self.record else [self.output]
        return _digest(source, self.output, _state_of(labels))


def _settings(command: Command, model: Path, given: Mapping[str, object]) -> Settings:
    if not isinstance(model, str | os.PathLike):
        raise InvalidError("workers read the model from a file; save it, and give its path")
    options = {name: value for name, value in given.items() if value is not None}
    files = _paths(model)
    for name in sorted(options):
        if name in _ONE_CASE_OPTIONS:
            raise InvalidError(f'the option "{name}" is for one file, not many; use cuboid.Job')
        if name in _FILE_OPTIONS or (name == "preset" and str(options[name]).endswith(".json")):
            options[name] = paths = _paths(options[name])
            files += paths
    untyped: dict[str, Any] = options
    Job(model, **untyped)  # refuses a wrong option here, and not once for each file
    files += check(files[0], **{key: untyped[key] for key in _IMPORT_OPTIONS if key in untyped})[
        "files"
    ]
    if "plans" in options and "dataset" not in options and os.path.isfile(untyped["plans"][0]):
        files.append(os.path.join(os.path.dirname(untyped["plans"][0]), "dataset.json"))
    decisive = {name: options[name] for name in sorted(options) if name not in _HARDWARE_OPTIONS}
    digest = _digest(command, files, _state_of(files), Call(decisive).pairs)
    return Settings(command, files[0], options, digest)


def _own_name(command: Command, inputs: list[str]) -> str:
    name = pathlib.Path(inputs[0].removesuffix(".gz")).stem
    return name.removesuffix("_0000") if command == "segment" and len(inputs) > 1 else name


def _cases(command: Command, items: Any, folder: str) -> list[Case]:
    if isinstance(items, str | bytes | os.PathLike):
        raise InvalidError(f"a list of files is needed, but {items!r} is one path")
    named = items.items() if isinstance(items, Mapping) else ((None, item) for item in items)
    cases: dict[str, Case] = {}
    for key, item in named:
        inputs = _paths(item)
        if not inputs or (command == "classify" and len(inputs) > 1):
            raise InvalidError(f"{item!r} is neither a file nor the channels of a scan")
        name = _own_name(command, inputs) if key is None else str(key)
        if not re.fullmatch(r"[^/\0]+", name):
            raise InvalidError(f"{name!r} cannot be the name of a file")
        if name in cases:
            raise InvalidError(
                f'"{cases[name].inputs[0]}" and "{inputs[0]}" would get the same result; give a '
                "mapping from names to files"
            )
        record = output = os.path.join(folder, name + ".json")
        if command == "segment":
            output = os.path.join(
                folder, name + (".npy" if inputs[0][-4:] == ".npy" else ".nii.gz")
            )
        cases[name] = Case(name, tuple(inputs), output, record)
    return list(cases.values())


def _make_folder(folder: str, sources: Iterable[str]) -> None:
    """Inputs and their sidecar files often have the very names that results get."""
    for place in {os.path.dirname(path) for path in sources}:
        if os.path.realpath(place) == os.path.realpath(folder):
            raise InvalidError(f'results in "{folder}" could replace inputs; choose another folder')
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise FileError(f'cannot make the folder "{folder}": {error.strerror}') from error


class Study:
    """Checks all that can be checked before any work starts."""

    def __init__(
        self, command: Command, model: Path, items: Any, folder: Path, options: Mapping[str, object]
    ) -> None:
        [place] = _paths(folder)
        self.settings = _settings(command, model, options)
        self.cases = _cases(command, items, place)
        _make_folder(place, (path for case in self.cases for path in case.inputs))

    def finished_row(self, case: Case) -> Report | None:
        try:
            return case.kept_row(case.source(self.settings))
        except (OSError, TypeError, ValueError):
            return None
