"""Puts engines in the place of the runs of a graph's operators that cuboid can take."""

import collections
import contextlib
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import fx, nn
from torch.multiprocessing.reductions import StorageWeakRef

from .._engine import build
from ._convert import Job, NotExported, exports
from ._flow import storages_in
from ._module import Runner
from ._quiet import quietly
from ._trees import tensors_in

Unit: TypeAlias = list[fx.Node]  # an operator, and the nodes that pick its results apart


class _Function(nn.Module):
    """Any callable as a module. The tensors that it holds become constants of an export."""

    def __init__(self, function: Callable[..., Any], copies_outputs: bool) -> None:
        super().__init__()
        self.function, self.copies_outputs = function, copies_outputs
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = tensors_in(self.function(*tensors))
        return tuple(output.clone() if self.copies_outputs else output for output in outputs)


class _Engine(nn.Module):
    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self.runner = runner

    def forward(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        return self.runner(tensors)


def job_for(function: Callable[..., Any], inputs: Sequence[torch.Tensor], outputs: int) -> Job:
    input_names = [f"input_{index}" for index in range(len(inputs))]
    output_names = [f"output_{index}" for index in range(outputs)]
    return Job(_Function(function, copies_outputs=True), inputs, input_names, output_names)


def runner_for(job: Job, options: Mapping[str, Any]) -> Runner:
    with contextlib.closing(exports(job, options)) as candidates:
        return Runner(build(next(candidates).path, **options), job.input_names)


def _units(graph: fx.Graph) -> list[Unit]:
    units: dict[fx.Node, Unit] = {}
    for node in graph.nodes:
        if node.target is operator.getitem and node.args[0] in units:
            units[node.args[0]].append(node)
        elif node.op in ("call_function", "call_module", "call_method"):
            units[node] = [node]
    return list(units.values())


def _is_plain(node: fx.Node, device: torch.device) -> bool:
    """Whether its value is tensors on the device, with shapes that are known."""
    value = node.meta.get("val")
    items = value if isinstance(value, list | tuple) else [value]
    return all(
        isinstance(item, torch.Tensor)
        and item.device == device
        and not item.is_complex()
        and all(isinstance(extent, int) for extent in item.shape)
        for item in items
    )


def _why_unfit(node: fx.Node, device: torch.device) -> str | None:
    """What shows without an export."""
    if getattr(node.target, "namespace", None) not in ("aten", "prims", "torchvision"):
        return "it is not one of PyTorch's own operators"
    if node.target._schema.is_mutable:
        return "it writes to an input"
    if node.target.__name__.startswith("as_strided"):
        return "it depends on how a tensor is stored"
    if not all(_is_plain(each, device) for each in (node, *node.all_input_nodes)):
        return "it has a complex value, one on another device, or a size that the data decides"
    return None


def _kind(node: fx.Node) -> str:
    """Nodes of one kind are all taken, or all refused."""

    def form(argument: fx.Node) -> object:
        return [(each.dtype, each.ndim) for each in tensors_in(argument.meta.get("val"))]

    return repr((node.target, fx.map_arg((node.args, node.kwargs), form)))


def _shared_views(graph: fx.Graph) -> set[fx.Node]:
    """Those that lead to an output, through which the caller may write to an input or another."""

    def storages(nodes: Sequence[fx.Node]) -> list[StorageWeakRef]:
        return storages_in([node.meta.get("val") for node in nodes])

    inputs = storages([node for node in graph.nodes if node.op == "placeholder"])
    outputs = collections.Counter(storages(list(graph.nodes)[-1].all_input_nodes))
    shared = {each for each, count in outputs.items() if count > 1 or each in inputs}
    return {
        node
        for node in graph.nodes
        if shared.intersection(storages([node]), storages(node.all_input_nodes))
    }


class _Piece:
    """Some units as a graph of their own."""

    def __init__(self, whole: fx.GraphModule, units: Sequence[Unit]) -> None:
        self.nodes = [node for unit in units for node in unit]
        inside = set(self.nodes)
        sources = dict.fromkeys(
            source for node in self.nodes for source in node.all_input_nodes if source not in inside
        )
        self.inputs = [source for source in sources if source.op != "get_attr"]
        self.outputs = [node for node in self.nodes if node.users.keys() - inside]
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in self.inputs}
        for node in (*(source for source in sources if source.op == "get_attr"), *self.nodes):
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in self.outputs))
        values = [node.meta["val"] for node in self.inputs]
        # Only shapes and types count, and 0 is a valid index.
        examples = [torch.zeros(x.shape, dtype=x.dtype, device=x.device) for x in values]
        with quietly():
            self.job = job_for(fx.GraphModule(whole, graph), examples, len(self.outputs))


class Partition:
    """It runs like the function. `left` says why each kind of operator stays in PyTorch."""

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[torch.Tensor],
        options: Mapping[str, Any],
    ) -> None:
        with quietly():
            whole = _Function(function, copies_outputs=False)
            program = torch.export.export(whole, tuple(inputs), strict=False)
            # Without writes in place, a graph can be cut anywhere.
            self.module = program.run_decompositions({}).module()
        self.left: dict[str, str] = {}
        self._options = options
        graph, device = self.module.graph, torch.device(options["device"])
        self._drop_checks(graph)

        views, candidates = _shared_views(graph), []
        for unit in (units := _units(graph)):
            if reason := _why_unfit(unit[0], device):
                self.left.setdefault(str(unit[0].target), reason)
            elif unit[0] not in views:
                candidates.append(unit)
        kinds = {unit[0]: _kind(unit[0]) for unit in candidates}
        samples: dict[str, Unit] = {}
        for unit in candidates:  # in the graph's order, since one sample may feed another
            samples.setdefault(kinds[unit[0]], unit)
        refused = {kinds[unit[0]] for unit in self._refused(list(samples.values()))}
        taken = {node for node, kind in kinds.items() if kind not in refused}
        for is_taken, run in itertools.groupby(units, lambda unit: unit[0] in taken):
            if is_taken:
                self._replace(list(run))
        self._drop_unused_weights(graph)
        self.module.recompile()

    def run(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        return tuple(self.module.forward(*tensors))

    @staticmethod
    def _drop_checks(graph: fx.Graph) -> None:
        """Of shapes and types, which the caller has fixed."""
        for node in list(graph.nodes):
            if str(node.target) in ("_guards_fn", "aten._assert_tensor_metadata.default"):
                graph.erase_node(node)

    def _drop_unused_weights(self, graph: fx.Graph) -> None:
        weights = graph.find_nodes(op="get_attr")
        for target in {node.target for node in weights} - {n.target for n in weights if n.users}:
            owner, _, name = target.rpartition(".")
            setattr(self.module.get_submodule(owner), name, None)
        for node in weights:
            if not node.users:
                graph.erase_node(node)

    def _refused(self, units: Sequence[Unit]) -> list[Unit]:
        """By halving, since the exporters stop at the first operator that they lack."""
        piece = _Piece(self.module, units)
        if not piece.outputs:
            return []
        try:
            with contextlib.closing(exports(piece.job, self._options)) as candidates:
                next(candidates)
        except NotExported as error:
            if len(units) == 1:
                self.left.setdefault(str(units[0][0].target), error.reason)
                return list(units)
            half = len(units) // 2
            return self._refused(units[:half]) + self._refused(units[half:])
        return []

    def _replace(self, units: Sequence[Unit]) -> None:
        piece, graph = _Piece(self.module, units), self.module.graph
        if not piece.outputs:
            return
        try:
            engine = _Engine(runner_for(piece.job, self._options))
        except NotExported as error:
            self.left[f"{piece.nodes[0].name} to {piece.nodes[-1].name}"] = error.reason
            return
        name = f"engine_at_{piece.nodes[0].name}"
        self.module.add_submodule(name, engine)
        with graph.inserting_before(piece.nodes[0]):
            call = graph.call_module(name, tuple(piece.inputs))
            for index, node in enumerate(piece.outputs):
                result = graph.call_function(operator.getitem, (call, index))
                node.replace_all_uses_with(result, propagate_meta=True)
        for node in reversed(piece.nodes):
            graph.erase_node(node)
