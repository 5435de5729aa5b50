"""From a bundle's folder to an engine."""

import importlib.util
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from .._engine import Engine
from .._errors import Error
from .._files import check_engine_output
from .._options import Path, Precision


def build(
    bundle: Path,
    output: "Path | None" = None,
    *,
    configs: Sequence[Path] = (),
    overrides: Mapping[str, object] | None = None,
    device: str = "auto",
    precision: Precision | None = None,
    **options: Any,
) -> Engine:
    """Runs the bundle's code to make its network, and builds an engine with the bundle's recipe.

    `configs` replace configs/inference.json, and `overrides` set items by their ids, as in
    `monai.bundle run`. What a recipe cannot express is an UnsupportedError that names it. The other
    options are those of `cuboid.build`.
    """
    if output is not None:
        check_engine_output(output)
    if missing := [name for name in ("monai", "torch") if not importlib.util.find_spec(name)]:
        raise Error(
            f"a bundle needs {' and '.join(missing)}: pip install monai pyyaml onnx onnxscript"
        )
    # These take seconds to import, which --help and a wrong output need not wait for.
    from ..torch import compile
    from ._bundle import opened
    from ._recipe import translate

    # The bundle's code runs in its own folder.
    with opened(bundle, configs, overrides or {}) as source:
        network, example, recipe = translate(source)
        with tempfile.TemporaryDirectory(prefix="cuboid-") as folder, source.left():
            path = os.path.join(folder, "recipe.json")
            with open(path, "w", encoding="utf-8") as file:
                json.dump(recipe, file)
            engine = compile(
                network,
                example,
                dynamic=False if "window" in recipe else [2, 3, 4],
                input_names=["image"],
                output_names=["pred"],
                device=device,
                precision=precision,
                recipe=path,
                **options,
            ).engine
    if output is not None:
        engine.save(output)
    return engine
