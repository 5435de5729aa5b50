"""A bundle's config, and the network, transforms and inferer that it names."""

import contextlib
import copy
import importlib
import os
import pathlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from monai.bundle import ConfigParser

from .._errors import Error, FileError, InvalidError, UnsupportedError, warn
from .._options import Path
from ..torch._convert import reason_of
from ._parts import Part, is_described

_REFERENCE = re.compile(r"\$?@(\w+(?:::\w+)*)")
# With these, an evaluator gives its network or its postprocessing something else.
_OWN_ITERATION = ("prepare_batch", "iteration_update")


def _components(config: Any, at: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(config, dict) and "_target_" in config:
        yield at, config
    if isinstance(config, dict | list):
        for key, inner in [*(config.items() if isinstance(config, dict) else enumerate(config))]:
            yield from _components(inner, f"{at}::{key}" if at else str(key))


def _class_of(component: Any) -> str:
    target = component.get("_target_") if isinstance(component, dict) else None
    return str(target).rpartition(".")[2]


@contextlib.contextmanager
def running(what: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # the bundle's code runs here, so it may be of any class
        raise InvalidError(f"{what} fails: {reason_of(error)}") from error


@contextlib.contextmanager
def _in_folder(folder: Path) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


class Bundle:
    def __init__(self, root: pathlib.Path, parser: ConfigParser, callers_folder: str) -> None:
        self._root, self._parser, self._callers_folder = root, parser, callers_folder
        self._config = copy.deepcopy(parser.get())  # as it was written
        described = copy.deepcopy(self._config)
        for at, component in _components(described):
            if is_described(component["_target_"]):
                component.update(cuboid_target=component["_target_"], cuboid_id=at)
                component["_target_"] = f"{Part.__module__}.{Part.__name__}"
        self._described = ConfigParser(described)
        self._written = ConfigParser(self._config)
        self._check_evaluator()

    def left(self) -> contextlib.AbstractContextManager[None]:
        """Back in the caller's folder, where the paths in the options start."""
        return _in_folder(self._callers_folder)

    def _followed(self, first: str, *inner: str) -> str | None:
        """The id that a path of arguments leads to, through plain references."""
        at = first
        for name in ("", *inner):
            at += f"::{name}" if name else ""
            seen = set()
            while at not in seen and (found := _REFERENCE.fullmatch(str(self._written.get(at)))):
                seen.add(at)
                at = found[1]
        return at if at in self._written else None

    def _id_of(self, usual: str, *in_evaluator: str) -> str | None:
        """What the evaluator is given counts, where there is one."""
        if "evaluator" not in self._written:
            return usual if usual in self._written else None
        return self._followed("evaluator", *in_evaluator)

    def _check_evaluator(self) -> None:
        if (at := self._followed("evaluator")) is None:
            return
        evaluator = self._written[at]
        if _class_of(evaluator) != "SupervisedEvaluator":
            name = evaluator.get("_target_") if isinstance(evaluator, dict) else evaluator
            raise UnsupportedError(f"its evaluator is {name}; a recipe follows SupervisedEvaluator")
        for name in _OWN_ITERATION:
            if evaluator.get(name) is not None:
                raise UnsupportedError(f"a recipe cannot express its evaluator's {name}")
        if any(_class_of(each) == "PostProcessing" for _, each in _components(self._config)):
            raise UnsupportedError("a recipe cannot express its PostProcessing handler")

    def _resolved(self, parser: ConfigParser, at: str | None) -> Any:
        if at is None or at not in parser:
            return None
        with running(f'its item "{at}" (--set ID=VALUE overrides one)'):
            return parser.get_parsed_content(at)

    def preprocessing(self) -> object:
        at = self._id_of("preprocessing", "val_data_loader", "dataset", "transform")
        return self._resolved(self._described, at or "preprocessing")

    def inferer(self) -> object:
        at = self._id_of("inferer", "inferer")
        if at is None and "evaluator" not in self._written:
            raise InvalidError('its config has neither an "evaluator" nor an "inferer"')
        return self._resolved(self._described, at) or Part("SimpleInferer")

    def postprocessing(self) -> object:
        return self._resolved(self._described, self._id_of("postprocessing", "postprocessing"))

    def stated(self, *path: str) -> Any:
        """Of the metadata's network_data_format."""
        return self._written.get("::".join(("_meta_", "network_data_format", *path)))

    def in_channels(self) -> Any:
        return self._resolved(self._parser, "network_def::in_channels")

    def network(self) -> torch.nn.Module:
        at = self._id_of("network", "network") or "network_def"
        network = self._resolved(self._parser, at)
        if not isinstance(network, torch.nn.Module):
            raise InvalidError('its config has no "network" or "network_def" that is a module')
        loaders = [
            at for at, each in _components(self._config) if _class_of(each) == "CheckpointLoader"
        ]
        loads = [
            (
                self._resolved(self._parser, f"{at}::load_path"),
                self._resolved(self._parser, f"{at}::load_dict"),
            )
            for at in loaders
            if str(self._resolved(self._parser, f"{at}::_disabled_")).lower().strip() != "true"
        ]
        if loaders and not loads:
            raise InvalidError(
                "its CheckpointLoader is disabled, so it has no weights; check models/"
            )
        loaded: set[int] = set()
        for path, targets in loads or [(self._root / "models" / "model.pt", {"model": network})]:
            loaded |= _load_weights(path, targets)
        if any(id(each) not in loaded for each in network.parameters()):
            raise InvalidError("its CheckpointLoader does not load all of the network's weights")
        return network.eval()


def _load_weights(path: Path, targets: Mapping[str, Any]) -> set[int]:
    """As CheckpointLoader does, but no weight may stay random. Gives the parameters' ids."""
    if not os.path.isfile(path):
        raise FileError(f'its weights "{path}" are missing; download the whole bundle')
    loaded: set[int] = set()
    with running(f'loading "{path}"'):
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        for name, target in targets.items():
            if not isinstance(target, torch.nn.Module):
                continue
            state = checkpoint.get(name, checkpoint) if len(targets) == 1 else checkpoint[name]
            if missing := target.load_state_dict(state, strict=False).missing_keys:
                raise InvalidError(
                    f'"{path}" lacks {len(missing)} of the network\'s weights, such as {missing[0]}'
                )
            if unused := sorted(state.keys() - target.state_dict().keys()):
                warn(f'{len(unused)} weight(s) of "{path}" are not used, such as {unused[0]}')
            loaded.update(map(id, target.parameters()))
    return loaded


def _config_files(root: pathlib.Path, given: Sequence[Path]) -> list[str]:
    for each in given:
        if not os.path.isfile(each):
            raise FileError(f'there is no config "{os.fsdecode(each)}"')
    if given:
        return [os.path.abspath(each) for each in given]
    usual = [root / "configs" / f"inference.{ending}" for ending in ("json", "yaml", "yml")]
    found = [str(each) for each in usual if each.is_file()]
    if len(found) != 1:
        raise InvalidError(
            f"it has {len(found)} of configs/inference.json and .yaml; give a bundle's folder, or "
            "name the config with --config"
        )
    return found


@contextlib.contextmanager
def _importing_from(root: pathlib.Path) -> Iterator[None]:
    """Every bundle calls its package `scripts`, so the next must not find this one's."""
    before = set(sys.modules)
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        own = {each.stem for each in root.iterdir() if each.is_dir() or each.suffix == ".py"}
        for name in sys.modules.keys() - before:
            if name.partition(".")[0] in own:
                del sys.modules[name]
        sys.path.remove(str(root))


@contextlib.contextmanager
def opened(
    folder: Path, configs: Sequence[Path], overrides: Mapping[str, object]
) -> Iterator[Bundle]:
    """Within it, errors name the bundle, and paths and imports start at its folder."""
    root, callers_folder = pathlib.Path(folder).resolve(), os.getcwd()
    try:
        if not root.is_dir():
            raise FileError("it is no folder; give the one that holds configs/ and models/")
        files = _config_files(root, configs)
        with _in_folder(root), _importing_from(root):
            parser = ConfigParser()
            with running("reading its config"):
                parser.read_config(files)
                if (root / "configs" / "metadata.json").is_file():
                    parser.read_meta(root / "configs" / "metadata.json")
                parser["bundle_root"] = str(root)
                for name, value in overrides.items():
                    # A new argument may be right, but a new item is a misspelt one.
                    if re.split("::|#", name)[0] not in parser:
                        raise InvalidError(f'its config has no item "{name}" to set')
                    parser[name] = value
                parser.resolve_macro_and_relative_ids()
            yield Bundle(root, parser, callers_folder)
    except Error as error:
        error.args = (f'the bundle "{os.fsdecode(folder)}": {error}',)
        raise
