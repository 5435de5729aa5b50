#!/usr/bin/env python3
"""Writes small models saved by Keras 2 and 3, with the results that Keras gives.

    make_models.py ARCHIVE.tar.xz [PATTERN ...]

Needs tensorflow, keras and tf-keras. Each model is a case for tests/cases/run_cases.py, and a
pattern is matched with names such as "masks_3". The archives here were made by:

    make_models.py current.tar.xz                                  keras 3.16.0, tf-keras 2.22.0
    make_models.py keras_3.15.tar.xz '*mask*_3' attention_3 batch_statistics_3   keras 3.15.1
    make_models.py keras_3.3.tar.xz 'nested*_3' 'shared*_3' '*mask*length_3'   keras 3.3.3
"""

import argparse
import fnmatch
import json
import tarfile
import tempfile
from pathlib import Path

import keras
import layer_models
import numpy as np
import operation_models
import structure_models
import tf_keras
import unusual_files

from recipes import Recipe

VERSIONS = {2: tf_keras, 3: keras}


def randomise(model, random):
    for weight in model.weights:
        name = getattr(weight, "path", weight.name)
        if "float" not in str(weight.dtype):
            continue
        shape = tuple(weight.shape)
        if any(word in name for word in ("variance", "gamma", "stddev")):
            value = random.uniform(0.5, 1.5, shape)
        else:
            value = random.normal(0, 1 / np.sqrt(max(np.prod(shape[:-1]), 4)), shape)
        weight.assign(np.asarray(value).astype(np.float16).astype(np.float32))  # packs smaller
    for layer in model._flatten_layers():
        if hasattr(layer, "adapt_mean"):
            layer.finalize_state()


def feed(tensor, open_extent, random):
    shape = [2, *(extent or open_extent for extent in tensor.shape[1:])]
    dtype = getattr(tensor.dtype, "name", tensor.dtype)
    if "int" in dtype:
        return random.integers(0, 5, shape).astype(dtype)
    values = random.normal(size=shape).astype(np.float16).astype(dtype)
    if tensor.name.startswith("padded"):
        values[0, -2:] = values[1, 0] = values[1, 2] = 0
    return values


def results(model, inputs, output_names):
    given = list(inputs.values())
    if len(given) == 1:
        given = given[0]
    elif isinstance(model.input, dict):
        given = inputs
    outputs = model(given, training=False)
    if not isinstance(outputs, dict):
        listed = outputs if isinstance(outputs, list | tuple) else [outputs]
        outputs = dict(zip(output_names, listed, strict=True))
    arrays = {name: np.asarray(value) for name, value in outputs.items()}
    for name, array in arrays.items():
        assert np.isfinite(array).all() and array.any(), f"{name} shows nothing"
    return arrays


def write_cases(recipe: Recipe, version, root):
    framework = VERSIONS[version]
    framework.backend.clear_session()
    random = np.random.default_rng(0)
    model = recipe.build(framework)
    randomise(model, random)
    is_open = any(None in tuple(tensor.shape[1:]) for tensor in model.inputs)
    feeds = [
        {
            name: feed(tensor, extent, random)
            for name, tensor in zip(
                recipe.inputs or [t.name for t in model.inputs], model.inputs, strict=True
            )
        }
        for extent in ((6, 9) if is_open else (0,))
    ]
    names = recipe.outputs or getattr(model, "output_names", None)
    expected = [results(model, inputs, names) for inputs in feeds]
    for form in recipe.forms:
        folder = root / f"{recipe.name}_{version}_{form}"
        folder.mkdir(parents=True, exist_ok=True)
        case = {"model": f"model.{form}", "made_with": f"keras {framework.__version__}"}
        if recipe.fp32_only:
            case["fp32_only"] = True
        if form == "json":
            (folder / "model.json").write_text(model.to_json())
            weights = "model.weights.h5" if version == 3 else "weights.h5"
            model.save_weights(folder / weights)
            case["args"] = ["--weights", weights]
        else:
            model.save(folder / case["model"])
        (folder / "case.json").write_text(json.dumps(case))
        for number, (inputs, outputs) in enumerate(zip(feeds, expected, strict=True)):
            np.savez(folder / f"inputs{number}.npz", **inputs)
            np.savez(folder / f"expected{number}.npz", **outputs)


def write_all(root, patterns):
    for module in (layer_models, operation_models, structure_models):
        for recipe in module.RECIPES:
            for version in recipe.versions:
                if any(fnmatch.fnmatch(f"{recipe.name}_{version}", p) for p in patterns):
                    print(recipe.name, version, flush=True)
                    write_cases(recipe, version, root)


def without_owner(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("archive", type=Path)
    parser.add_argument("patterns", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_all(root, options.patterns or ["*"])
        if not options.patterns:
            unusual_files.write_all(root, randomise)
        with tarfile.open(options.archive, "w:xz", preset=9) as archive:
            for folder in sorted(root.iterdir()):
                archive.add(folder, folder.name, filter=without_owner)


if __name__ == "__main__":
    main()
