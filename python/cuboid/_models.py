"""A model as the library takes it: a path, or bytes. Only Keras needs a temporary file."""

import contextlib
import io
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, TypeAlias

from . import _native
from ._errors import Error, InvalidError
from ._options import LOG, QuietCall, Source, encode

# It is not there, so no stray file passes for one that a model's bytes name.
_NO_FOLDER = "<memory>"


class Savable(Protocol):
    """A Keras model, or an Engine."""

    def save(self, path: str, /) -> object: ...


class Proto(Protocol):
    """An ONNX ModelProto, or a TensorFlow GraphDef."""

    def SerializeToString(self) -> bytes: ...


class Compiled(Protocol):
    """A module from cuboid.torch.compile."""

    def _only_engine(self) -> object: ...


Model: TypeAlias = "str | os.PathLike[str] | bytes | Savable | Proto | Compiled"


def _comes_from(model: object, *packages: str) -> bool:
    return any(kind.__module__.partition(".")[0] in packages for kind in type(model).__mro__)


def _is_supported(path: str, options: Mapping[str, object]) -> bool:
    try:
        return bool(json.loads(_native.check(encode(path), QuietCall(options)))["supported"])
    except Error:
        return False


def _write_keras(model: Any, folder: str, options: Mapping[str, object]) -> str:
    """Its own file if cuboid knows every layer; else TensorFlow's trace of the layers' code."""
    if not model.built:
        raise InvalidError("the Keras model has no weights yet; call it once on an example")
    archive, traced = os.path.join(folder, "model.keras"), os.path.join(folder, "saved_model")
    failure = None
    try:
        model.save(archive)
    except Exception as error:  # a custom layer without get_config, for one
        failure = error
    if failure is None and _is_supported(archive, options):
        return archive
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            model.export(traced)
    except Exception as error:  # TensorFlow is not its back end, for one
        LOG.info("the Keras model cannot be traced as a SavedModel: %s", error)
        if failure is None:
            return archive
        raise InvalidError(f"Keras can neither save nor export the model: {failure}") from error
    return traced


def _bytes_of(model: Any) -> bytes:
    if _comes_from(model, "cuboid") and _comes_from(model, "torch"):
        model = model._only_engine()
    if _comes_from(model, "torch"):
        raise InvalidError(
            "a PyTorch module needs example inputs; use cuboid.torch.compile(module, inputs)"
        )
    if _comes_from(model, "cuboid") and hasattr(model, "serialize"):
        model = model.serialize()
    elif hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    if not isinstance(model, bytes | bytearray | memoryview):
        raise InvalidError(
            f"the model is a {type(model).__name__}, but must be a path, a file's bytes, a Keras "
            "model, an ONNX ModelProto or an Engine"
        )
    return model if isinstance(model, bytes) else bytes(model)


@contextlib.contextmanager
def _unmentioned(folder: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (str(error).replace(folder + os.sep, ""),)
        raise


@contextlib.contextmanager
def as_source(model: Model, options: Mapping[str, object]) -> Iterator[Source]:
    if isinstance(model, str | os.PathLike):
        yield Source(encode(model))
    elif hasattr(model, "save") and _comes_from(model, "keras", "tf_keras", "tensorflow"):
        with tempfile.TemporaryDirectory(prefix="cuboid-") as folder, _unmentioned(folder):
            yield Source(encode(_write_keras(model, folder, options)))
    else:
        with _unmentioned(_NO_FOLDER):
            yield Source(encode(f"{_NO_FOLDER}/model"), _bytes_of(model))
