"""Runs the engines of a module with a past, and holds that past on their device."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._errors import InvalidError
from ._calling import Calling


class Phases(torch.nn.Module):
    """Each step takes the inputs and the past, and returns the result and the next past."""

    def __init__(
        self,
        calling: Calling,
        steps: Sequence[torch.nn.Module],
        following: Sequence[int],
        first_past: Sequence[torch.Tensor],
    ) -> None:
        super().__init__()
        self.calling, self.following = calling, list(following)
        self.steps = torch.nn.ModuleList(steps)
        self.first_past = list(first_past)
        self.reset()

    def reset(self) -> None:
        self._index, self._past = 0, self.first_past

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = self.calling.tensors_of(args, kwargs)
        if self._past is self.first_past:
            device = self.steps[0].engine.device
            self._past = self.first_past = [each.to(device) for each in self.first_past]
        try:
            result, self._past = self.steps[self._index](*tensors, *self._past)
        except InvalidError as error:
            if self._past is not self.first_past and "past_" in str(error):
                error.args = (f"{error}; call reset() before a stream of another shape",)
            raise
        self._index = self.following[self._index]
        return result

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        if self._past is not self.first_past:
            self._past = [each.to(fn(each.new_empty(0)).device) for each in self._past]
        return super()._apply(fn, recurse)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        plan = [self.calling.to_json(), self.following, len(self.first_past)]
        destination[prefix + "plan"] = torch.tensor(
            list(json.dumps(plan).encode()), dtype=torch.uint8
        )
        for number, tensor in enumerate(self.first_past):
            destination[f"{prefix}past_{number}"] = tensor.cpu()

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        """`for_loading()` has taken all but the steps, which load themselves."""

    @classmethod
    def for_loading(
        cls, saved: Mapping[str, Any], prefix: str, new_step: Callable[[], torch.nn.Module]
    ) -> "Phases":
        try:
            calling, following, count = json.loads(bytes(saved[prefix + "plan"].tolist()))
            past = [saved[f"{prefix}past_{number}"].clone() for number in range(count)]
            return cls(Calling.from_json(calling), [new_step() for _ in following], following, past)
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidError("the saved module is damaged; compile it again") from error
