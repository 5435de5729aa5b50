"""torch.compile(module, backend="cuboid").

Dynamo hands over a graph whose weights and sizes are inputs. An engine needs them as constants, so
each is built at the first call with its shapes and weights.
"""

import contextlib
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from .._errors import Error, InvalidError, UnsupportedError, warn
from .._options import LOG
from .._turns import Turns
from ._accuracy import allows_tf32, as_reference, compare, made_up
from ._convert import NotExported, check_options, reason_of
from ._flow import Flow, storages_in
from ._memory import with_room
from ._partition import Partition, job_for, runner_for
from ._trees import CONSTANTS, Flattener, plain, rebuild, tensors_in
from ._weights import Watch

_MOST_VARIANTS = 16  # of one graph; each holds its weights and its working memory

Run = Callable[[Sequence[Any]], Any]

_graphs: "weakref.WeakSet[_Graph]" = weakref.WeakSet()


def _is_weight(placeholder: fx.Node, example: object) -> bool:
    marks = placeholder.meta.get("tensor_dict", {})
    return isinstance(example, torch.nn.Parameter) or bool(marks.get("_dynamo_static_input_type"))


def _is_float(placeholder: fx.Node) -> bool:
    """Dynamo passes a float that may vary, such as a norm's epsilon, as a tensor."""
    return all(user.target == "item" for user in placeholder.users) and bool(placeholder.users)


def _is_numpy_integer(placeholder: fx.Node, example: Any) -> bool:
    """It passes that as a tensor too, even as a kernel's size."""
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    is_numpy = type(source).__name__ == "NumpyTensorSource"
    return (
        is_numpy and example.ndim == 0 and not (example.is_floating_point() or example.is_complex())
    )


def _identity(argument: object) -> object:
    if isinstance(argument, torch.Tensor):
        return argument.shape
    return argument if isinstance(argument, (*CONSTANTS, _Number)) else id(argument)


def _is_blank(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.numel() > 1 and tensor.min() == tensor.max())


def _are_apart(tensors: Sequence[Any]) -> bool:
    storages = storages_in(tensors)
    return len(set(storages)) == len(storages)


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
    dtype: torch.dtype | None  # if the graph needs it as a tensor

    def item(self) -> float:
        return self.value

    def argument(self) -> Any:
        """An export knows the value of a tensor that is made while it runs."""
        return (
            self if self.dtype is None else torch.tensor(self.value, dtype=self.dtype, device="cpu")
        )


@dataclass
class _Variant:
    """The graph for one set of weights and shapes."""

    run: Run
    watch: Watch | None = None  # if `run` holds the weights
    writes: bool = False  # to its arguments
    used_at: float = field(default_factory=time.monotonic)


def _evict_oldest(spared: _Variant | None = None) -> bool:
    """Of all graphs' engines. A call that is running keeps its own alive."""
    held = [
        (variant.used_at, graph._variants, key)
        for graph in list(_graphs)
        for key, variant in list(graph._variants.items())
        if variant.watch is not None and variant is not spared
    ]
    if held:
        _, variants, key = min(held, key=lambda each: each[0])
        variants.pop(key, None)
    return bool(held)


class _Graph:
    def __init__(self, graph: fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]):
        self._graph, self._options = graph, options
        placeholders = [node for node in graph.graph.nodes if node.op == "placeholder"]
        pairs = list(enumerate(zip(placeholders, examples, strict=True)))
        self._numbers = {i: pair[1].dtype for i, pair in pairs if _is_numpy_integer(*pair)}
        self._numbers.update((i, None) for i, pair in pairs if _is_float(pair[0]))
        self._weights = [i for i, pair in pairs if _is_weight(*pair) and i not in self._numbers]
        self._others = [index for index in range(len(examples)) if index not in self._weights]
        self._variants: dict[tuple[Any, Any], _Variant] = {}
        self._writes_weights = False
        self._said: set[str] = set()
        self._turns = Turns()
        _graphs.add(self)

    def __call__(self, *arguments: Any) -> Any:
        if self._writes_weights:
            return self._in_pytorch(arguments)
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self._say({"a captured CUDA graph": "its replays could not follow the weights"})
            return self._in_pytorch(arguments)
        with self._turns.lock:
            variant, weights = self._variant_for(arguments)
        if variant.watch is None or weights is None:
            return self._run(variant, arguments)
        watch = variant.watch
        has_changed = with_room(lambda: watch.compare(weights), lambda: _evict_oldest(variant))
        if not variant.writes:  # so it does no harm to run before the answer has come
            result = self._run(variant, arguments)
            if not has_changed():
                return result
        elif not has_changed():
            return self._run(variant, arguments)
        with self._turns.lock:
            self._drop(lambda each: each.watch is watch)
            variant = self._variant_for(arguments)[0]
        return self._run(variant, arguments)

    def _in_pytorch(self, arguments: Sequence[Any]) -> Any:
        return self._graph(*arguments)

    def _run(self, variant: _Variant, arguments: Sequence[Any]) -> Any:
        # An export takes each argument to have memory of its own.
        if variant.watch is None or (variant.writes and not _are_apart(arguments)):
            return self._in_pytorch(arguments)
        return with_room(lambda: variant.run(arguments), lambda: _evict_oldest(variant))

    def _drop(self, is_dropped: Callable[[_Variant], bool]) -> None:
        for key, variant in list(self._variants.items()):
            if is_dropped(variant):
                self._variants.pop(key, None)

    def _variant_for(self, given: Sequence[Any]) -> tuple[_Variant, list[torch.Tensor] | None]:
        """With the weights, unless it has just been built from them."""
        arguments = list(given)
        for index, dtype in self._numbers.items():
            arguments[index] = _Number(arguments[index].item(), dtype)
        weights = [arguments[index] for index in self._weights]
        variant = self._variants.get(self._key(arguments))
        if variant is not None:
            variant.used_at = time.monotonic()
            return variant, weights
        self._take_replaced_as_inputs(arguments)
        self._drop(lambda each: each.watch is not None and each.watch.is_orphan())
        if len(self._variants) >= _MOST_VARIANTS:
            oldest = min(list(self._variants.values()), key=lambda each: each.used_at)
            self._drop(lambda each: each is oldest)
        variant = self._prepare(arguments)
        self._variants[self._key(arguments)] = variant
        return variant, None

    def _key(self, arguments: Sequence[Any]) -> tuple[Any, Any]:
        """Dynamo has checked types and devices, and shares a graph between modules of one class."""
        weights = tuple([id(arguments[index]) for index in self._weights])
        others = [_identity(arguments[index]) for index in self._others]
        return weights, (*others, allows_tf32())

    def _take_replaced_as_inputs(self, arguments: Sequence[Any]) -> None:
        """A tensor that a module swaps between calls is its state, and would cost a build each."""
        for ids, _ in list(self._variants):
            pairs = zip(self._weights, ids, strict=True)
            replaced = [index for index, before in pairs if id(arguments[index]) != before]
            if replaced and not any(isinstance(arguments[i], torch.nn.Parameter) for i in replaced):
                self._weights = [index for index in self._weights if index not in replaced]
                self._others = sorted(self._others + replaced)
                self._variants.clear()
                return

    def _watch(self, arguments: Sequence[Any]) -> Watch:
        """Variants with the same weights share one copy of them."""
        weights, ids = [arguments[index] for index in self._weights], self._key(arguments)[0]
        peers = (each.watch for key, each in list(self._variants.items()) if key[0] == ids)
        watch = next(filter(None, peers), None)
        if watch is not None and not watch.compare(weights)():
            return watch
        self._drop(lambda each: watch is not None and each.watch is watch)
        return Watch(weights)

    def _say(self, left: Mapping[str, str]) -> None:
        if left.keys() - self._said:
            self._said |= left.keys()
            lines = "".join(f"\n  {what}: {why}" for what, why in left.items())
            warn(f"cuboid leaves these to PyTorch:{lines}")

    def _prepare(self, arguments: Sequence[Any]) -> _Variant:
        try:
            with torch.inference_mode(False):
                variant, left = with_room(lambda: self._convert(arguments), _evict_oldest)
        except Exception as error:
            if isinstance(error, Error) and not isinstance(error, UnsupportedError):
                raise
            variant, left = _Variant(self._in_pytorch), {"a whole graph": reason_of(error)}
        self._say(left)
        return variant

    def _convert(self, arguments: Sequence[Any]) -> tuple[_Variant, Mapping[str, str]]:
        slots = [index for index in self._others if isinstance(arguments[index], torch.Tensor)]
        # Trials run on copies, in which a write does no harm.
        fixed = [plain(each).clone() if torch.is_tensor(each) else each for each in arguments]
        for index in slots:
            if _is_blank(fixed[index]):
                fixed[index] = made_up(fixed[index], index)
        inputs = [fixed[index].clone() for index in slots]
        devices = [each.device for each in tensors_in(fixed) if not each.is_cpu]
        device = devices[0] if devices else torch.device("cpu")
        options = {"tf32": allows_tf32(), **self._options, "device": str(device)}

        def result_of(tensors: Sequence[torch.Tensor]) -> Any:
            given = dict(zip(slots, tensors, strict=True))
            items = (given.get(index, each) for index, each in enumerate(fixed))
            return self._graph(*(x.argument() if isinstance(x, _Number) else x for x in items))

        def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
            return tensors_in(result_of(tensors))

        flattener, touched = Flattener({}), [fixed[index] for index in slots]
        with as_reference(device), Flow() as flow:
            result = result_of(touched)
        outline, wanted = flattener.add(result, "output"), flattener.tensors
        weights = [fixed[index] for index in self._weights]
        if flow.has_written(weights):
            self._writes_weights = True
            raise UnsupportedError(
                "it writes to the module's state; if that is training, call .eval()"
            )
        if not wanted or not set(storages_in(weights)).isdisjoint(storages_in(wanted)):
            return _Variant(self._in_pytorch), {}

        job = job_for(function, inputs, len(wanted))
        flat: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]] | None = None
        left: Mapping[str, str] = {}
        writes = flow.has_written(touched)
        are_plain = all(
            each.device == device and not each.is_complex() for each in touched + wanted
        )
        if are_plain and not writes and _are_apart(touched + wanted):
            with contextlib.suppress(NotExported):
                flat = runner_for(job, options)
                LOG.info("a whole graph runs in %r", flat.engine)
        if flat is None:
            partition = Partition(function, inputs, options)
            flat, left = partition.run, partition.left
        with as_reference(device), job.copies() as copies:  # it also repeats the random numbers
            got = flat(copies)
        has_tf32 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
        precision = options.get("precision") or ("tf32" if options["tf32"] and has_tf32 else "fp32")
        difference = compare(flattener.names, got, wanted, precision, tensors_in(fixed))
        if difference.matters:
            raise UnsupportedError(f"its engine differs from PyTorch: {difference.words}")

        def run(given: Sequence[Any]) -> Any:
            with torch.no_grad():
                outputs = flat([given[index] for index in slots])
            if torch.is_grad_enabled():
                outputs = _without_gradients(outputs, given)
            return rebuild(outline, outputs, {})

        return _Variant(run, self._watch(arguments), writes), left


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
