"""MONAI's transforms and inferers as a config spells them, and what a recipe cannot say of them."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import monai
import numpy as np
import torch

# They bear on where and how MONAI works, and never on a value.
_IDLE = ("keys", "allow_missing_keys", "meta_keys", "meta_key_postfix", "device", "log_stats")
# Older bundles name these, which MONAI has dropped.
_DROPPED = ("AddChanneld", "AsChannelFirstd")


class Inexpressible(Exception):
    """Says what in a part has no equal in a recipe."""


def is_described(target: object) -> bool:
    """Whether a `_target_` becomes a Part. So ITK, Ignite and the like need not be installed."""
    if not isinstance(target, str):
        return False
    module, _, name = target.rpartition(".")
    is_monais = module.partition(".")[0] in ("", "monai")
    return is_monais and (_class_named(name) is not None or name in _DROPPED)


def _class_named(name: str) -> Any:
    homes = (monai.transforms, monai.inferers, monai.data.image_reader)
    return next(
        (each for home in homes if inspect.isclass(each := getattr(home, name, None))), None
    )


class Part:
    """One of MONAI's classes, with its arguments. A translation reads those that it expresses."""

    def __init__(self, cuboid_target: str, cuboid_id: str = "", **given: Any) -> None:
        name = cuboid_target.rpartition(".")[2]
        self.id = cuboid_id
        self._class, self._given = _class_named(name), given
        self._defaults, self._read = dict[str, Any](), set(_IDLE)
        self.name: str = self._class.__name__ if self._class else name  # LoadImageD is LoadImaged
        if self._class:
            parameters = inspect.signature(self._class).parameters
            self._defaults = {key: each.default for key, each in parameters.items()}

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(monai.utils.ensure_tuple(self._given.get("keys", ())))

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        value = self._given.get(name, self._defaults.get(name))
        if value is inspect.Parameter.empty:
            raise Inexpressible(f"it lacks the argument {name}")
        return value

    def for_key(self, name: str, key: str) -> Any:
        """Of an argument that may have a value for each key."""
        return monai.utils.ensure_tuple_rep(self[name], len(self.keys))[self.keys.index(key)]

    def require(self, name: str, key: str, *allowed: object) -> None:
        if (value := self.for_key(name, key)) not in allowed:
            raise self.refusal(name, value)

    def require_floats(self, key: str) -> None:
        dtype = self.for_key("dtype", key)
        if dtype is not None and monai.utils.get_equivalent_dtype(dtype, np.ndarray) not in (
            np.float32,
            np.float64,
            "float32",
            "float64",
        ):
            raise self.refusal("dtype", dtype)

    def ignore(self, *names: str) -> None:
        self._read.update(names)

    def refusal(self, name: str, value: object) -> Inexpressible:
        shown = getattr(value, "__name__", None) or getattr(value, "name", None) or repr(value)
        return Inexpressible(f"its argument {name}={shown}")

    def check_the_rest(self) -> None:
        """An argument that was not read must have its default."""
        for name, value in self._given.items():
            is_plain = not isinstance(value, np.ndarray | torch.Tensor)
            is_default = name in self._defaults and is_plain and value == self._defaults[name]
            if name not in self._read and not is_default:
                raise self.refusal(name, value)

    def ignore_the_rest(self) -> None:
        self.ignore(*self._given)

    def made(self) -> Any:
        self.ignore_the_rest()
        return self._class(**self._given)


def name_of(item: object) -> str:
    if isinstance(item, Part):
        return item.name
    return item if isinstance(item, str) else getattr(item, "__name__", type(item).__name__)


def touches(item: object, keys: Sequence[str]) -> bool:
    """The bundle's own transforms, and those that write other keys, may touch any."""
    if not isinstance(item, Part) or not item.keys:
        return True
    if item.name in ("ConcatItemsd", "CopyItemsd", "SplitDimd", "SelectItemsd"):
        return item.name != "SelectItemsd" or not set(keys) <= set(item.keys)
    return bool(set(item.keys) & set(keys))


class Refusals(list[str]):
    """All are gathered, so that one message lists them."""

    @contextlib.contextmanager
    def at(self, item: object) -> Iterator[None]:
        try:
            yield
            if isinstance(item, Part):
                item.check_the_rest()
        except (Inexpressible, TypeError, ValueError) as reason:
            if (line := f"{name_of(item)}: {reason}") not in self:
                self.append(line)

    def flattened(self, item: object) -> list[object]:
        if isinstance(item, list | tuple):
            return [each for inner in item for each in self.flattened(inner)]
        if not isinstance(item, Part) or item.name != "Compose":
            return [] if item is None else [item]
        with self.at(item):
            item.ignore("transforms", "map_items")
        return self.flattened(item["transforms"])


def unknown(item: object) -> Inexpressible:
    if isinstance(item, Part):
        return Inexpressible("a recipe has no such step")
    if type(item).__module__.partition(".")[0] == "monai":
        return Inexpressible('an expression makes it; give it as an item with a "_target_"')
    return Inexpressible("it is the bundle's own code")


def spelled(values: object, count: int = 1) -> str:
    """Numbers, as a recipe takes them."""
    numbers = np.atleast_1d(np.asarray(values, float))
    if numbers.shape not in ((1,), (count,)) or not np.isfinite(numbers).all():
        raise Inexpressible(f"it has {values!r} where {count} number(s) belong")
    return ",".join(repr(float(each)).removesuffix(".0") for each in numbers)
