"""The module that runs an engine."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from .._engine import Engine, load
from .._errors import InvalidError, warn
from .._options import Path
from ._calling import Calling
from ._conditions import first_broken
from ._memory import with_room
from ._phases import Phases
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


class _Path(NamedTuple):
    """The engine for one path through a module's code."""

    runner: Runner
    calling: Calling


def _keys(prefix: str, index: int) -> list[str]:
    return [f"{prefix}{name}{f'_{index}' if index else ''}" for name in ("engine", "calling")]


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(bytearray(content), np.uint8))


def _as_bytes(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.cpu().numpy().tobytes())


class CompiledModule(torch.nn.Module):
    """An engine, called like the module that it was made from. It gives no gradients.

    Without an `engine` it is empty until `load_state_dict()` fills it. With one, as in torch2trt,
    it takes and gives the named tensors, in that order. `plugin` names the libraries that a saved
    engine needs.
    """

    def __init__(
        self,
        engine: Any = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        *,
        plugin: "Path | Sequence[Path] | None" = None,
    ) -> None:
        super().__init__()
        self.training = False
        self._loading: dict[str, Any] = {"plugin": plugin}
        self._paths: list[_Path] = []
        self._chosen: tuple[list[torch.Size], _Path] | None = None  # for the latest shapes
        if engine is not None:
            loaded = engine if isinstance(engine, Engine) else load(engine, plugin=plugin)
            self._adopt([(loaded, Calling.of_engine(loaded, input_names, output_names))])

    @property
    def _phases(self) -> Phases | None:
        """What a module with a past has in place of paths."""
        return cast("Phases | None", self._modules.get("phases"))

    @classmethod
    def _of(cls, engine: Engine, calling: Calling) -> "CompiledModule":
        module = cls()
        module._adopt([(engine, calling)])
        return module

    @classmethod
    def _joining(cls, modules: Sequence["CompiledModule"]) -> "CompiledModule":
        joined = cls()
        joined._adopt([(each.engine, each._filled()[0].calling) for each in modules])
        return joined

    @classmethod
    def _with(cls, phases: Phases) -> "CompiledModule":
        module = cls()
        module.phases = phases.eval()
        return module

    def _adopt(self, paths: Sequence[tuple[Engine, Calling]]) -> None:
        for engine, calling in paths:
            calling.device = engine.device
            self._loading = dict(engine._options, device=engine.device)
        self._paths = [_Path(Runner(engine, each.input_names), each) for engine, each in paths]
        self._chosen = None

    def _filled(self) -> list[_Path]:
        if not self._paths:
            raise InvalidError("the module has no engine yet; call load_state_dict() first")
        return self._paths

    @property
    def engine(self) -> Engine:
        """The example's. Its inputs and outputs are named by their paths, as "output.logits"."""
        if self._phases is not None:
            return cast(CompiledModule, self._phases.steps[-1]).engine
        return self._filled()[0].runner.engine

    def _only_engine(self) -> Engine:
        """For a command, which cannot choose among engines as a call does."""
        if self._phases is not None:
            raise InvalidError("the module keeps a past between calls, so only calls can run it")
        if conditions := self._filled()[0].calling.conditions:
            raise InvalidError(
                f"the module's code needs {conditions[0]['text']}, which only its calls check; "
                "compile it for one shape"
            )
        return self.engine

    def _calling(self) -> Calling:
        return self._filled()[0].calling if self._phases is None else self._phases.calling

    @property
    def input_names(self) -> list[str]:
        return list(self._calling().input_names)

    @property
    def output_names(self) -> list[str]:
        return list(self._calling().output_names)

    def reset(self) -> None:
        """Forgets the calls so far, if the module keeps a past."""
        if self._phases is not None:
            self._phases.reset()
        for path in self._paths:
            path.runner.engine.reset()

    def _free_working_memory(self) -> None:
        for path in self._paths:
            path.runner.engine._free_working_memory()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._phases is not None:
            return self._phases(*args, **kwargs)
        calling, outputs = self._run(self._filled()[0].calling.tensors_of(args, kwargs))
        return rebuild(calling.result, outputs, calling.classes)

    def _run(self, tensors: Sequence[torch.Tensor]) -> tuple[Calling, Sequence[torch.Tensor]]:
        runner, calling = self._paths[0]
        if calling.unbatched_ranks and [each.ndim for each in tensors] == calling.unbatched_ranks:
            calling, outputs = self._run([each[None] for each in tensors])
            return calling, [output[0] for output in outputs]
        if calling.conditions:
            shapes, chosen = [tensor.shape for tensor in tensors], self._chosen
            if chosen is None or shapes != chosen[0]:
                chosen = self._chosen = shapes, self._path_for(shapes)
            runner, calling = chosen[1]
        return calling, with_room(lambda: runner(tensors))

    def _path_for(self, shapes: list[torch.Size]) -> _Path:
        broken = [first_broken(path.calling.conditions, shapes) for path in self._paths]
        if None in broken:
            return self._paths[broken.index(None)]
        pairs = zip(self._paths[0].calling.input_names, shapes, strict=True)
        came = ", ".join(f'"{name}" {list(shape)}' for name, shape in pairs)
        raise InvalidError(
            f"the module cannot take {came}: the path through its code that was compiled "
            f"needs {broken[0]}; compile it again with an example of this shape"
        )

    def extra_repr(self) -> str:
        return "\n".join(repr(path.runner.engine) for path in self._paths)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """What to(), cuda() and cpu() call."""
        if self._phases is not None:
            self._phases._apply(fn)
            return self
        before = torch.empty(0, device=self._loading.get("device", "cpu"))
        after = fn(before)
        if after.dtype != before.dtype:
            warn(f"an engine's types are fixed, so it does not become {after.dtype}")
        if not self._paths:
            self._loading["device"] = str(after.device)
        elif after.device != before.device:
            options: dict[str, Any] = dict(self._loading, device=str(after.device))
            self._adopt([(load(run.engine, **options), calling) for run, calling in self._paths])
        return self

    def _empty_copy(self) -> "CompiledModule":
        module = CompiledModule()
        module._loading = dict(self._loading)
        return module

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        # Tensors, which torch.load(weights_only=True) and safetensors both take.
        for index, (runner, calling) in enumerate(self._paths):
            contents = runner.engine.serialize(), calling.to_json().encode()
            destination.update(zip(_keys(prefix, index), map(_as_tensor, contents), strict=True))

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
        if prefix + "phases.plan" in state_dict:
            self._adopt([])
            self.phases = Phases.for_loading(
                state_dict, prefix + "phases.", self._empty_copy
            ).eval()
            return
        self._modules.pop("phases", None)
        count = next(i for i in itertools.count(1) if _keys(prefix, i)[0] not in state_dict)
        keys = [key for index in range(count) for key in _keys(prefix, index)]
        if prefix + "input_names" in state_dict and keys[1] not in state_dict:
            raise InvalidError("this state holds a TensorRT plan; convert the module again")
        unexpected_keys += [key for key in state_dict if key.startswith(prefix) and key not in keys]
        if missing := [key for key in keys if key not in state_dict]:
            missing_keys += missing
            return
        callings = [Calling.from_json(_as_bytes(state_dict[key])) for key in keys[1::2]]
        # Unless it has a device, it goes where it was saved from, or as near as there is.
        saved = torch.device(callings[0].device)
        if saved.type == "cuda" and saved.index >= torch.cuda.device_count():
            saved = device_named("cuda" if torch.cuda.is_available() else "cpu")
        options = {"device": str(saved), **self._loading}
        engines = [load(_as_bytes(state_dict[key]), **options) for key in keys[::2]]
        self._adopt(list(zip(engines, callings, strict=True)))
