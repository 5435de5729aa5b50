"""Calls of a module, and an engine's results against them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .._errors import InvalidError
from ._accuracy import Difference, as_reference, compare, is_gross, nudged
from ._calling import Calling
from ._module import CompiledModule
from ._shapes import Tensors
from ._state import State
from ._trees import Flattener, Outline, plain, tensors_in


@dataclasses.dataclass
class Trial:
    """What the module gives for some inputs."""

    inputs: Tensors
    outline: Outline
    names: list[str]
    outputs: Tensors


class Flat(nn.Module):
    """The module as a function from tensors to tensors. Each trial leaves it as it was."""

    def __init__(self, module: nn.Module, calling: Calling) -> None:
        super().__init__()
        self.module, self.calling = module, calling
        self.training = False
        self.state = State(module)

    def _result_of(self, tensors: Tensors) -> Any:
        args, kwargs = self.calling.arguments_of(tensors)
        return self.module(*args, **kwargs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self._result_of(tensors)
        if torch.compiler.is_compiling():
            self.state.refuse_numbers(result)
        # An ONNX tensor has one name, so each output must be a tensor of its own.
        return tuple(output.clone() for output in tensors_in(result))

    def trial(self, inputs: Tensors) -> Trial:
        flattener = Flattener(self.calling.classes)
        try:
            with as_reference(inputs[0].device):
                outline = flattener.add(self._result_of([x.clone() for x in inputs]), "output")
            outputs = [plain(output).clone() for output in flattener.tensors]
        finally:
            self.state.restore()
        return Trial(inputs, outline, flattener.names, outputs)

    def trial_if_taken(self, inputs: Tensors) -> Trial | None:
        try:
            return self.trial(inputs)
        except Exception:  # the user's code refuses a shape in its own way
            return None

    def takes_unbatched(self, trials: Sequence[Trial]) -> bool:
        """Whether, like nn.Conv3d, it treats inputs without a batch axis as a batch of one."""
        for trial in trials:
            if all(each.shape[:1] == (1,) for each in (*trial.inputs, *trial.outputs)):
                single = self.trial_if_taken([each[0] for each in trial.inputs])
                if single is None or single.outline != trial.outline:
                    return False
                wanted = [each[0] for each in trial.outputs]
                return not compare(trial.names, single.outputs, wanted, "fp32").matters
        return False

    def difference(self, compiled: CompiledModule, trial: Trial) -> Difference | None:
        """None if the engine refuses the shapes."""
        if (got := _outputs(compiled, trial)) is None:
            return None
        found = Difference(float("inf"), "its result has other items or constants")
        if trial.outline == self.calling.result and len(got) == len(trial.outputs):
            weights = list(self.module.parameters())
            found = compare(trial.names, got, trial.outputs, compiled.engine.precision, weights)
        shapes = ", ".join(str(list(each.shape)) for each in trial.inputs)
        return Difference(found.excess, f"for inputs of {shapes}, {found.words}")

    def is_wrong(self, exact: CompiledModule, trial: Trial) -> bool:
        """Whether an FP32 engine computes something else than the module."""
        got = _outputs(exact, trial)
        if got is None or trial.outline != self.calling.result or len(got) != len(trial.outputs):
            return True
        tried = (self.trial_if_taken(inputs) for inputs in nudged(trial.inputs))
        neighbours = (each.outputs for each in tried if each is not None)
        return is_gross(got, trial.outputs, neighbours, list(self.module.parameters()))


def _outputs(compiled: CompiledModule, trial: Trial) -> Tensors | None:
    try:
        got = compiled._run([each.to(compiled.engine.device) for each in trial.inputs])[1]
        compiled.engine.synchronize()
    except InvalidError:
        return None
    return got
