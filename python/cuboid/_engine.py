"""Building, saving and loading engines."""

import contextlib
import os
import threading
from collections.abc import Mapping
from typing import Any

from . import _native
from ._calibration import calibration_as_files
from ._commands import Report, parse
from ._context import Arrays, Context, Loaded, TensorInfo
from ._errors import InvalidError
from ._files import ENGINE_MAGIC, check_engine_output, write_file
from ._models import Model, as_source
from ._options import Call, Path, Precision, Progress, QuietCall, Shapes, Source

# The options that say how an engine runs here, and which its file therefore does not hold.
_LOADING = ("device", "threads", "tune", "plugin")


def _open(source: Source, call: Call) -> Loaded:
    return Loaded(_native.open_engine(source.path, call))


def _engine_bytes(source: Source) -> bytes | None:
    """Not mapped, since its owner may write over it. None for what is not an engine file."""
    path, content = source
    if content is not None:
        return content if content.startswith(ENGINE_MAGIC) else None
    if not os.path.isfile(path):
        return None
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        if file.read(len(ENGINE_MAGIC)) == ENGINE_MAGIC:
            file.seek(0)
            return file.read()
    return None


class Engine:
    """A model made ready for a device. `build()` and `load()` make one.

    Threads may call one engine at once: each gets a context of its own.
    """

    def __init__(
        self, content: bytes, options: Mapping[str, object], loaded: Loaded | None
    ) -> None:
        self._content = content
        self._options = dict(options)
        self._loaded = loaded
        self._per_thread = threading.local()
        #: From the build that calibrated it: `integer_layers`, those `kept`, and the `check`.
        self.calibration: Report | None = None

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._load().device

    @property
    def precision(self) -> str:
        """What it computes in."""
        return self._load().precision

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._load().inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._load().outputs

    @property
    def states(self) -> tuple[TensorInfo, ...]:
        """What each context keeps from one run to the next."""
        return self._load().states

    def run(self, inputs: Arrays, *, out: Arrays = None, stream: object = None) -> dict[str, Any]:
        """`Context.run()` on this thread's context: returns the outputs by name."""
        return self._context().run(inputs, out=out, stream=stream)

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Takes inputs by position or name. Returns the output, or a tuple if there are more."""
        return self._context()(*arrays, **named)

    def push(self, /, *arrays: Any, **named: Any) -> Any:
        """`Context.push()` on this thread's context."""
        return self._context().push(*arrays, **named)

    def reset(self) -> None:
        """Forgets the past that this thread's context holds."""
        self._context().reset()

    def synchronize(self) -> None:
        """Waits for this thread's runs on the GPU, and raises the fault of one that failed."""
        self._context().synchronize()

    def create_context(self) -> Context:
        """More working memory: for another stream, or to keep a second shape bound."""
        return Context(self._load())

    def serialize(self) -> bytes:
        """The engine file's bytes, which `load()` takes."""
        return self._content

    def save(self, path: Path) -> None:
        """Writes the engine file. It replaces only an engine, and a failure replaces nothing."""
        check_engine_output(path)
        write_file(path, self._content)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.serialize(), self._options)

    def __repr__(self) -> str:
        if self._loaded is None:
            return "<cuboid.Engine, not loaded yet>"
        inputs, outputs = (
            ", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs)
        )
        return f"<cuboid.Engine ({inputs}) -> ({outputs}), {self.precision} on {self.device}>"

    def _load(self) -> Loaded:
        if self._loaded is None:
            with as_source(self._content, {}) as source:
                self._loaded = _open(source, Call(self._options, source=source))
        return self._loaded

    def _context(self) -> Context:
        context: Context | None = getattr(self._per_thread, "context", None)
        if context is None:
            context = self._per_thread.context = self.create_context()
        return context

    def _free_working_memory(self) -> None:
        """This thread's, unless it holds a past. The next call allocates it again."""
        if hasattr(self._per_thread, "context") and not self.states:
            self.synchronize()
            del self._per_thread.context


def _unpickle(content: bytes, options: dict[str, Any]) -> Engine:
    return load(content, **options)


def _build(source: Source, options: dict[str, object], progress: Progress | None) -> Engine:
    loading = {name: options[name] for name in _LOADING if options.get(name) is not None}
    with calibration_as_files(source, options) as spelled:
        content, said = _native.build_bytes(source.path, Call(spelled, progress, source))
    report = parse(said)
    if options.get("target"):  # it may be for another machine, so loading waits for a use
        engine = Engine(content, loading, None)
    else:
        # Where "auto" has had to settle for the CPU, it need not find that out again.
        placed = dict(loading, device="cpu") if report["built_for"] == "cpu" else loading
        with as_source(content, {}) as built:
            engine = Engine(content, loading, _open(built, QuietCall(placed, source=built)))
    engine.calibration = report.get("calibration", [None])[0]
    return engine


def _check_output(output: Path, source: bytes) -> None:
    """Before the build, which may take minutes."""
    if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
        raise InvalidError(f'the output "{output}" is also the model; choose another name')
    check_engine_output(output)


def build(
    model: Model,
    output: "Path | None" = None,
    *,
    device: str | None = None,
    precision: Precision | None = None,
    shape: Shapes | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Engine:
    """Builds an engine from a model's path or bytes, a Keras model or an ONNX ModelProto.

    It is also saved to `output`, if that is given. The other options are the flags of
    `cuboid build`. `progress(stage, done, total)` is told of the slow steps.

    For INT8, `calibrate` also takes an array, a dict of them by input, or a list or a loader of
    those; `ranges` takes the tensors' largest magnitudes by name.
    """
    options.update(device=device, precision=precision, shape=shape)
    with as_source(model, options) as source:
        if output is not None:
            _check_output(output, source.path)
        engine = _build(source, options, progress)
    if output is not None:
        engine.save(output)
    return engine


def load(
    engine: Model,
    *,
    device: str | None = None,
    precision: Precision | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Engine:
    """Loads an engine file, from its path or its bytes. Given a model, it builds one.

    An engine holds GPU code, so load only those that you trust.
    """
    options.update(device=device, precision=precision)
    with as_source(engine, options) as source:
        content = _engine_bytes(source)
        if content is None:
            return _build(source, options, progress)
        source = Source(source.path, content)
        return Engine(content, options, _open(source, Call(options, progress, source)))
