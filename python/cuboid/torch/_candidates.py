"""An engine for the path that one example takes through a module's code."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from .._engine import build
from .._errors import InvalidError, UnsupportedError, warn
from ._accuracy import Difference, made_up
from ._conditions import Condition, first_broken
from ._convert import Exported, Job, NotExported, exports, reason_of
from ._memory import with_room
from ._module import CompiledModule
from ._shapes import Openings, Shapes, Tensors, resized, shapes_of
from ._trials import Flat, Trial

_UNCALIBRATED = dict.fromkeys(("calibrate", "calibration_cache", "ranges"))


@dataclasses.dataclass
class _Candidate:
    compiled: CompiledModule
    difference: Difference
    is_wrong: bool

    def beats(self, earlier: "_Candidate") -> bool:
        if self.is_wrong != earlier.is_wrong:
            return earlier.is_wrong
        return self.difference.excess < earlier.difference.excess / 2


class Conversion:
    """`pinned` are conditions that hold besides the exporter's."""

    def __init__(
        self,
        flat: Flat,
        first: Trial,
        openings: Openings,
        may_close_axes: bool,
        pinned: Sequence[Condition] = (),
    ) -> None:
        self._flat, self._first, self._openings, self._pinned = flat, first, openings, pinned
        self._example = shapes_of(first.inputs)
        self._is_traced = False  # the export that compile() has chosen
        self._values: Tensors = [made_up(each, seed) for seed, each in enumerate(first.inputs)]
        self._trials: dict[Shapes, Trial | None] = {}  # on made-up values
        if self._trial_at(self._example) is None:
            self._values, self._trials[self._example] = first.inputs, first
        calling = flat.calling
        self._job = Job(
            flat,
            self._grown(may_close_axes),
            calling.input_names,
            calling.output_names,
            openings.by_name(calling.input_names),
            may_close_axes,
            flat.state.restore,
        )
        # Rule out the channels, which cannot shrink, by trying the later axes and then the batch.
        for rule in (
            lambda axis, extent: 1 if axis == 0 else extent if axis == 1 else (extent + 1) // 2,
            lambda axis, extent: 1 if axis == 0 else extent,
        ):
            shrunk = openings.scaled(self._example, rule)
            if shrunk != self._example and self._trial_at(shrunk):
                break
        for shapes in openings.neighbours(self._example):
            self._trial_at(shapes)
        if flat.takes_unbatched([each for each in self._trials.values() if each]):
            calling.unbatched_ranks = [len(shape) - 1 for shape in self._example]

    def _trial_at(self, shapes: Shapes) -> Trial | None:
        if shapes not in self._trials:
            self._trials[shapes] = self._flat.trial_if_taken(resized(self._values, shapes))
        return self._trials[shapes]

    def _grown(self, may_close_axes: bool) -> Tensors:
        """The example with no open extent of 1, which an export would fix."""
        shapes = self._openings.scaled(self._example, lambda axis, extent: max(extent, 2))
        grown = resized(self._first.inputs, shapes)
        if shapes != self._example and self._trial_at(shapes) is None:
            try:
                self._flat.trial(grown)
            except Exception as error:
                if may_close_axes:
                    return self._first.inputs
                raise InvalidError(
                    "an axis of 1 is to stay open, but the module fails when it is 2: "
                    + reason_of(error)
                ) from error
        return grown

    def _candidate(self, exported: Exported, options: Mapping[str, Any]) -> _Candidate:
        flat, conditions = self._flat, [*self._pinned, *exported.conditions]

        def built(**changes: Any) -> CompiledModule:
            engine = with_room(lambda: build(exported.path, **{**options, **changes}))
            return CompiledModule._of(engine, dataclasses.replace(flat.calling, conditions=[]))

        compiled = built()
        is_exact = compiled.engine.precision == "fp32"
        # Fewer bits can explain any difference, by an overflow, so FP32 decides.
        exact = functools.cache(
            lambda: compiled if is_exact else built(precision="fp32", tune=False, **_UNCALIBRATED)
        )

        @functools.cache
        def fault_at(shapes: Shapes) -> Difference | None:
            if (trial := self._trial_at(shapes)) is None:
                return None
            if (found := flat.difference(compiled, trial)) is not None:
                return found if found.matters and flat.is_wrong(exact(), trial) else None
            if self._openings.is_declared(shapes):
                return Difference(float("inf"), f"it refuses inputs of {list(map(list, shapes))}")
            return None  # to refuse another shape is no wrong answer

        # An export assumes that open extents are not 1, mostly to settle strides. Only a trial
        # tells whether the module's own code asks that too.
        for assumption in exported.assumptions:
            shapes = self._openings.breaking(assumption, conditions, self._example)
            if shapes is None or self._trial_at(shapes) is None or fault_at(shapes):
                conditions.append(assumption)

        difference = flat.difference(compiled, self._first)
        if difference is None or first_broken(conditions, self._example):
            words = "it does not take the example, whose path through the code is its own"
            return _Candidate(compiled, Difference(float("inf"), words), True)
        is_wrong = difference.matters and flat.is_wrong(exact(), self._first)
        taken = [shapes for shapes in self._trials if not first_broken(conditions, shapes)]
        if not is_wrong and (fault := next(filter(None, map(fault_at, taken)), None)):
            difference, is_wrong = fault, True
        calling = dataclasses.replace(flat.calling, conditions=conditions)
        return _Candidate(CompiledModule._of(compiled.engine, calling), difference, is_wrong)

    def _exports(self, options: Mapping[str, Any]) -> Generator[Exported, None, None]:
        """Filled caches are plain constants, but they may be for one size of an open axis."""
        job = self._job
        if not self._flat.state.has_caches:
            yield from exports(job, options)
            return
        if self._openings.places:
            with contextlib.suppress(NotExported):
                yield from exports(job, options)
        yield from exports(dataclasses.replace(job, is_warm=True), options)

    def compile(self, tune_shape: Mapping[str, Any], options: Mapping[str, Any]) -> CompiledModule:
        best: _Candidate | None = None
        try:
            with contextlib.closing(self._exports(options)) as files:
                for exported in files:
                    opened = (name for name in exported.inputs if self._job.open_axes.get(name))
                    tuned = {name: tune_shape[name] for name in opened}
                    candidate = self._candidate(exported, dict(options, tune_shape=tuned))
                    if best is None or candidate.beats(best):
                        best, self._is_traced = candidate, exported.is_traced
                    if not candidate.difference.matters:
                        break
        except NotExported as error:
            if best is None:
                raise UnsupportedError(str(error)) from error.__cause__
        assert best is not None
        if best.is_wrong:
            raise UnsupportedError(
                "the engine differs from the module by more than rounding: "
                f'{best.difference.words}; torch.compile(module, backend="cuboid") leaves such a '
                "graph in PyTorch"
            )
        if best.difference.matters:
            advice = "" if best.compiled.engine.precision == "fp32" else '; try precision="fp32"'
            warn(f"the engine differs from the module: {best.difference.words}{advice}")
        return best.compiled

    def repeat_for(self, inputs: Tensors, options: Mapping[str, Any]) -> CompiledModule:
        """What compile() has found to be right, at other shapes, where it is not checked."""
        job = dataclasses.replace(self._job, examples=inputs)
        with contextlib.closing(exports(job, options)) as files:
            if exported := next((x for x in files if x.is_traced == self._is_traced), None):
                engine = with_room(lambda: build(exported.path, **options))
                return CompiledModule._of(engine, self._flat.calling)
        raise UnsupportedError("the module can be exported for a smaller input, but not for this")
