"""Follows values and writes through PyTorch's operators, by storage, so that views count."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from ._trees import tensors_in


def storages_in(tree: object) -> list[StorageWeakRef]:
    tensors = (each for each in tensors_in(tree) if not torch.nn.parameter.is_lazy(each))
    dense = (each for each in tensors if each.layout == torch.strided and not each.is_nested)
    return [StorageWeakRef(each.untyped_storage()) for each in dense]


def written_by(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    parameters = operator._schema.arguments if hasattr(operator, "_schema") else []
    given = dict(zip((each.name for each in parameters), args, strict=False), **kwargs)
    names = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]
    if given.get("training") or given.get("use_input_stats"):  # a norm's schema keeps this quiet
        names += ["running_mean", "running_var"]
    return [each for each in tensors_in(list(map(given.get, names))) if storages_in(each)]


def takes_only_sizes(operator: Any) -> bool:
    return bool(operator.__name__.startswith("new_") or "_like" in operator.__name__)


class Flow(TorchDispatchMode):
    """`reached` numbers the storages that come of the inputs' values, in order."""

    supports_higher_order_operators = True

    def __init__(self, inputs: object = ()) -> None:
        super().__init__()
        self.reached: dict[StorageWeakRef, int] = {}
        self.written: set[StorageWeakRef] = set()
        self._reach(inputs)

    def is_reached(self, tree: object) -> bool:
        return any(each in self.reached for each in storages_in(tree))

    def has_written(self, tree: object) -> bool:
        return not self.written.isdisjoint(storages_in(tree))

    def perform(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """For a subclass to see each operator."""
        return operator(*args, **kwargs)

    def _reach(self, tree: object) -> None:
        for storage in storages_in(tree):
            self.reached.setdefault(storage, len(self.reached))

    def __torch_dispatch__(
        self,
        operator: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        targets = written_by(operator, args, kwargs)
        self.written.update(storages_in(targets))
        result = self.perform(operator, args, kwargs)
        if not takes_only_sizes(operator) and self.is_reached((args, kwargs)):
            self._reach((result, targets))
        return result
