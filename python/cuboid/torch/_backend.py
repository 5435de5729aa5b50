"""torch.compile(module, backend="cuboid").

Dynamo hands over a graph whose weights and sizes are inputs. An engine needs them as constants, so
each is built at the first call with its shapes and weights.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from .._errors import Error, InvalidError, UnsupportedError, warn
from .._options import LOG
from ._accuracy import are_identical, as_reference, compare
from ._convert import NotExported, check_options, reason_of
from ._partition import Partition, job_for, runner_for
from ._trees import CONSTANTS, Flattener, plain, rebuild, tensors_in
from ._weights import Watch

_MOST_VARIANTS = 16  # of one graph; each holds its weights and its working memory

Run = Callable[[Sequence[Any]], Any]


def _is_weight(placeholder: fx.Node, example: object) -> bool:
    marks = placeholder.meta.get("tensor_dict", {})
    return isinstance(example, torch.nn.Parameter) or bool(marks.get("_dynamo_static_input_type"))


def _is_number(placeholder: fx.Node) -> bool:
    """Dynamo passes a float that may vary, such as a norm's epsilon, as a tensor."""
    return all(user.target == "item" for user in placeholder.users) and bool(placeholder.users)


def _identity(argument: object) -> object:
    if isinstance(argument, torch.Tensor):
        return argument.shape
    return argument if isinstance(argument, (*CONSTANTS, _Number)) else id(argument)


def _shares_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())


class _NoGradient(torch.autograd.Function):
    """Makes a backward pass fail, which would otherwise leave gradients out in silence."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        return output.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise UnsupportedError('the backend "cuboid" runs inference only; train without it')


def _without_gradients(outputs: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[Any]:
    source = next((each for each in tensors_in(inputs) if each.requires_grad), None)
    return [
        _NoGradient.apply(each, source) if source is not None and each.is_floating_point() else each
        for each in outputs
    ]


@dataclass(frozen=True)
class _Number:
    value: float

    def item(self) -> float:
        return self.value


@dataclass
class _Variant:
    run: Run
    watch: Watch


class _Graph:
    def __init__(self, graph: fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]):
        self._graph, self._options = graph, options
        placeholders = [node for node in graph.graph.nodes if node.op == "placeholder"]
        self._weights = [
            index
            for index, pair in enumerate(zip(placeholders, examples, strict=True))
            if _is_weight(*pair) and not _is_number(pair[0])
        ]
        self._numbers = [index for index, node in enumerate(placeholders) if _is_number(node)]
        self._others = [index for index in range(len(examples)) if index not in self._weights]
        self._variants: collections.OrderedDict[Any, _Variant] = collections.OrderedDict()
        self._is_training = False
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            run = self._in_pytorch if self._is_training else self._variant_for(arguments).run
        return run(arguments)

    def _in_pytorch(self, arguments: Sequence[Any]) -> Any:
        return self._graph(*arguments)

    def _variant_for(self, given: Sequence[Any]) -> _Variant:
        arguments = list(given)
        for index in self._numbers:
            arguments[index] = _Number(arguments[index].item())
        weights = [arguments[index] for index in self._weights]
        others = (arguments[index] for index in self._others)
        # Dynamo has checked types and devices, and shares a graph between modules of one class.
        key = (*map(id, weights), *map(_identity, others))
        variant = self._variants.get(key)
        if variant is None or variant.watch.sees_change(weights):
            self._variants.pop(key, None)
            run = self._prepare(arguments)
            variant = _Variant(run, Watch(weights, reads_values=run != self._in_pytorch))
            self._variants[key] = variant
            if len(self._variants) > _MOST_VARIANTS:
                self._variants.popitem(last=False)
        self._variants.move_to_end(key)
        return variant

    def _prepare(self, arguments: Sequence[Any]) -> Run:
        try:
            with torch.inference_mode(False):  # where tensors count the writes to them
                run, left = self._convert(arguments)
        except Exception as error:
            if isinstance(error, Error) and not isinstance(error, UnsupportedError):
                raise
            run, left = self._in_pytorch, {"a whole graph": reason_of(error)}
        if left.keys() - self._said:
            self._said |= left.keys()
            lines = "".join(f"\n  {what}: {why}" for what, why in left.items())
            warn(f"cuboid leaves these to PyTorch:{lines}")
        return run

    def _convert(self, arguments: Sequence[Any]) -> tuple[Run, Mapping[str, str]]:
        slots = [index for index in self._others if isinstance(arguments[index], torch.Tensor)]
        # Trials run on copies, in which a write shows and does no harm.
        fixed = [plain(each).clone() if torch.is_tensor(each) else each for each in arguments]
        inputs = [fixed[index].clone() for index in slots]
        devices = [each.device for each in tensors_in(fixed) if not each.is_cpu]
        device = devices[0] if devices else torch.device("cpu")
        options = dict(self._options, device=str(device))

        flattener = Flattener({})
        with as_reference(device):
            outline = flattener.add(self._graph(*fixed), "output")
        wanted, touched = flattener.tensors, [fixed[index] for index in slots]
        if any(not are_identical(fixed[index], arguments[index]) for index in self._weights):
            self._is_training = True
            raise UnsupportedError("it changes the module's state, as in training; call .eval()")
        if not wanted:
            return self._in_pytorch, {}

        def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
            given = dict(zip(slots, tensors, strict=True))
            return tensors_in(self._graph(*(given.get(i, each) for i, each in enumerate(fixed))))

        job = job_for(function, inputs, len(wanted))
        flat: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]] | None = None
        left: Mapping[str, str] = {}
        is_pure = all(
            each.device == device
            and each._version == 0
            and not any(_shares_memory(each, output) for output in wanted)
            for each in touched
        )
        if is_pure:
            with contextlib.suppress(NotExported):
                flat = runner_for(job, options)
                LOG.info("a whole graph runs in %r", flat.engine)
        if flat is None:
            partition = Partition(function, inputs, options)
            flat, left = partition.run, partition.left
        with as_reference(device):  # which also repeats the random numbers
            got = flat(job.copies())
        precision = options.get("precision") or "fp32"
        difference = compare(flattener.names, got, wanted, precision, tensors_in(fixed))
        if difference.matters:
            raise UnsupportedError(f"its engine differs from PyTorch: {difference.words}")

        def run(given: Sequence[Any]) -> Any:
            with torch.no_grad():
                outputs = flat([given[index] for index in slots])
            if torch.is_grad_enabled():
                outputs = _without_gradients(outputs, given)
            return rebuild(outline, outputs, {})

        return run, left


def backend(
    graph: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `cuboid.build`. Engines are always tuned, so `mode` has no effect."""
    chosen = dict(options or {})
    if "device" in chosen:
        raise InvalidError('the backend runs where the tensors are; leave out the option "device"')
    check_options(chosen)
    return _Graph(graph, examples, chosen)
