"""The module that runs an engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .._engine import Engine, load
from .._errors import InvalidError, warn
from .._options import Path
from ._calling import Calling
from ._conditions import first_broken
from ._trees import rebuild


def device_named(device: "str | torch.device") -> torch.device:
    """With its index, as a tensor's device has."""
    found = torch.device(device)
    if found.type == "cuda" and found.index is None:
        return torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_available() else 0)
    return torch.device("cpu") if found.type == "cpu" else found


class Runner:
    """Runs an engine on a list of tensors, of which an exporter may have dropped unused ones."""

    def __init__(self, engine: Engine, input_names: Sequence[str]) -> None:
        self.engine = engine
        self.device = torch.device(engine.device)
        self._names = input_names
        self._used = [input_names.index(port.name) for port in engine.inputs]

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        used = [tensors[index] for index in self._used]
        for index, tensor in zip(self._used, used, strict=True):
            if tensor.device != self.device:
                raise InvalidError(
                    f'input "{self._names[index]}" is on {tensor.device}, but the module is on '
                    f"{self.device}; move one of them with .to()"
                )
        outputs = self.engine._context()._run(used)
        return outputs if used else [torch.from_numpy(each).to(self.device) for each in outputs]


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(bytearray(content), np.uint8))


def _as_bytes(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.cpu().numpy().tobytes())


class CompiledModule(torch.nn.Module):
    """An engine, called like the module that it was made from. It gives no gradients.

    A new one is empty until `load_state_dict()` fills it. `plugin` names the libraries that
    the saved engine needs.
    """

    def __init__(self, *, plugin: "Path | Sequence[Path] | None" = None) -> None:
        super().__init__()
        self.training = False
        self._loading: dict[str, Any] = {"plugin": plugin}
        self._parts: tuple[Runner, Calling] | None = None
        self._accepted_shapes: list[torch.Size] = []

    @classmethod
    def _of(cls, engine: Engine, calling: Calling) -> "CompiledModule":
        module = cls()
        module._adopt(engine, calling)
        return module

    def _adopt(self, engine: Engine, calling: Calling) -> None:
        calling.device = engine.device
        self._loading = dict(engine._options, device=engine.device)
        self._parts = Runner(engine, calling.input_names), calling
        self._accepted_shapes = []

    def _filled(self) -> tuple[Runner, Calling]:
        if self._parts is None:
            raise InvalidError("the module has no engine yet; call load_state_dict() first")
        return self._parts

    @property
    def engine(self) -> Engine:
        """Its inputs and outputs are named by their paths, such as "output.logits"."""
        return self._filled()[0].engine

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        calling = self._filled()[1]
        outputs = self._run(calling.tensors_of(args, kwargs))
        return rebuild(calling.result, outputs, calling.classes)

    def _run(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        runner, calling = self._filled()
        if calling.unbatched_ranks and [each.ndim for each in tensors] == calling.unbatched_ranks:
            return [output[0] for output in self._run([each[None] for each in tensors])]
        if calling.conditions:
            shapes = [tensor.shape for tensor in tensors]
            if shapes != self._accepted_shapes:
                self._require_conditions(calling, shapes)
        return runner(tensors)

    def _require_conditions(self, calling: Calling, shapes: list[torch.Size]) -> None:
        if broken := first_broken(calling.conditions, shapes):
            pairs = zip(calling.input_names, shapes, strict=True)
            came = ", ".join(f'"{name}" {list(shape)}' for name, shape in pairs)
            raise InvalidError(
                f"the module cannot take {came}: the path through its code that was compiled "
                f"needs {broken}; compile it again with an example of this shape"
            )
        self._accepted_shapes = shapes

    def extra_repr(self) -> str:
        return "" if self._parts is None else repr(self.engine)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """What to(), cuda() and cpu() call."""
        before = torch.empty(0, device=self._loading.get("device", "cpu"))
        after = fn(before)
        if after.dtype != before.dtype:
            warn(f"an engine's types are fixed, so it does not become {after.dtype}")
        if self._parts is None:
            self._loading["device"] = str(after.device)
        elif after.device != before.device:
            options: dict[str, Any] = dict(self._loading, device=str(after.device))
            self._adopt(load(self.engine, **options), self._parts[1])
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        # Tensors, which torch.load(weights_only=True) and safetensors both take.
        if self._parts is not None:
            destination[prefix + "engine"] = _as_tensor(self.engine.serialize())
            destination[prefix + "calling"] = _as_tensor(self._parts[1].to_json().encode())

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = [prefix + "engine", prefix + "calling"]
        if prefix + "input_names" in state_dict and keys[1] not in state_dict:
            raise InvalidError("this state holds a TensorRT plan; convert the module again")
        unexpected_keys += [key for key in state_dict if key.startswith(prefix) and key not in keys]
        if missing := [key for key in keys if key not in state_dict]:
            missing_keys += missing
            return
        calling = Calling.from_json(_as_bytes(state_dict[keys[1]]))
        # Unless it has a device, it goes where it was saved from, or as near as there is.
        saved = torch.device(calling.device)
        if saved.type == "cuda" and saved.index >= torch.cuda.device_count():
            saved = device_named("cuda" if torch.cuda.is_available() else "cpu")
        options = {"device": str(saved), **self._loading}
        self._adopt(load(_as_bytes(state_dict[keys[0]]), **options), calling)
