#!/usr/bin/env python3
"""Checks cuboid on full-size keras.applications networks, which are too large to commit.

    applications.py make  FOLDER           needs tensorflow, keras and tf2onnx
    applications.py check FOLDER CUBOID    needs numpy; other flags go to cuboid, as --device cuda

`make` writes each network as .h5, .keras and SavedModel, and ResNet50 also as ONNX. `check` holds
each file to Keras's logits, and compares the layers and times of ResNet50 from Keras and ONNX.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

NETWORKS = ("ResNet50", "MobileNetV2", "EfficientNetB0")
FILES = ("model.h5", "model.keras", "saved_model", "model.onnx")
SIZE = 224
TOLERANCE = 1e-3


def pictures(count, random):
    """Waves of different colours and frequencies, in 0..255: plain noise all looks alike."""
    y, x = np.mgrid[:SIZE, :SIZE, :1][:2] / SIZE
    images = []
    for _ in range(count):
        fy, fx, phase = random.uniform(-25, 25, (3, 3))
        wave = random.uniform(30, 80, 3) * np.sin(fy * y + fx * x + phase)
        images.append(random.uniform(90, 165, 3) + wave + random.normal(0, 10, wave.shape))
    return np.clip(images, 0, 255).astype(np.float32)


def calibrated(name, images, random):
    """Random weights, with batch-norm statistics of `images`, so that the signal survives."""
    import keras

    keras.utils.set_random_seed(0)
    image = keras.Input((SIZE, SIZE, 3), name="image")
    model = getattr(keras.applications, name)(
        weights=None, input_tensor=image, classifier_activation=None
    )
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(random.uniform(0.5, 1.0, layer.gamma.shape))
            layer.beta.assign(random.normal(0.3, 0.3, layer.beta.shape))
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    model(images, training=True)
    return model


def make(root):
    for name in NETWORKS:
        random = np.random.default_rng(0)
        images = pictures(6, random)
        model = calibrated(name, images, random)
        logits = np.asarray(model(images[:2], training=False))
        apart = np.abs(logits[0] - logits[1]).max() / np.abs(logits).max()
        assert apart > 0.1, f"the two inputs' logits differ by only {apart:.2g}"
        print(f"{name}: the two inputs' logits differ by {apart:.2f} of the largest")

        folder = root / name
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "inputs.npz", image=images[:2])
        np.savez(folder / "expected.npz", predictions=logits)
        model.save(folder / "model.h5")
        model.save(folder / "model.keras")
        model.export(folder / "saved_model", verbose=False)
        if name == "ResNet50":
            resnet = model
    resnet.export(root / "ResNet50" / "model.onnx", format="onnx", verbose=False)


def report(cuboid, *words):
    done = subprocess.run([cuboid, *words, "--json", "-q"], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def error_of(cuboid, model, flags):
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch) / "logits.npy"
        report(cuboid, "run", model, "--inputs", model.parent / "inputs.npz", "-o", result, *flags)
        expected = np.load(model.parent / "expected.npz")["predictions"]
        return np.abs(np.load(result) - expected).max() / np.abs(expected).max()


def compare_with_onnx(cuboid, folder, flags):
    """Whether Keras gives the layers that ONNX does, within 10% of its time."""
    flags = [f"--shape=image=1x{SIZE}x{SIZE}x3", *flags]
    models = [folder / "model.keras", folder / "model.onnx"]
    layers = [
        sorted(layer["op"] for layer in report(cuboid, "inspect", m, *flags)["loaded"]["layers"])
        for m in models
    ]
    rounds = [[report(cuboid, "bench", m, *flags)["median_ms"] for m in models] for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    same = "the same" if layers[0] == layers[1] else "not the same"
    print(f"ResNet50 from Keras and ONNX: {len(layers[0])} and {len(layers[1])} layers, {same}")
    print(f"ResNet50 from Keras and ONNX: {ours:.3f} and {theirs:.3f} ms")
    return len(layers[0]) <= len(layers[1]) and ours <= 1.1 * theirs


def check(root, cuboid, flags):
    models = [path for name in NETWORKS for file in FILES if (path := root / name / file).exists()]
    if not models:
        sys.exit(f"{root} holds no networks; run `make` first")
    errors = [error_of(cuboid, model, flags) for model in models]
    for model, error in zip(models, errors, strict=True):
        print(f"{model.relative_to(root)}: off by {error:.2g} of the largest logit")
    is_fast = compare_with_onnx(cuboid, root / "ResNet50", flags)
    return 0 if is_fast and all(error <= TOLERANCE for error in errors) else 1


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["make", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cuboid", type=Path, nargs="?", default=Path("build/bin/cuboid"))
    options, flags = parser.parse_known_args()
    if options.action == "make":
        return make(options.folder)
    return check(options.folder, options.cuboid.resolve(), flags)


if __name__ == "__main__":
    sys.exit(main())
