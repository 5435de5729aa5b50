"""Writes models/*.zip with TensorFlow: all of them, or those named.

    pip install tensorflow-cpu tf-keras
    python make_models.py [NAME ...]

Each holds `model`, a frozen graph or a SavedModel, and two inputs with TensorFlow's results.
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import model_recipes  # noqa: F401
import op_recipes  # noqa: F401
from writers import RECIPES, Writer

MODELS = Path(__file__).resolve().parent / "models"


def write(name):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / name
        folder.mkdir()
        RECIPES[name](Writer(folder))
        with zipfile.ZipFile(MODELS / f"{name}.zip", "w") as archive:
            for file in sorted(path for path in folder.rglob("*") if path.is_file()):
                entry = zipfile.ZipInfo(str(file.relative_to(folder)))
                archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    MODELS.mkdir(exist_ok=True)
    for name in sys.argv[1:] or RECIPES:
        write(name)
