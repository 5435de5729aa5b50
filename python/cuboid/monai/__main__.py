"""python -m cuboid.monai BUNDLE -o net.engine"""

import argparse
import contextlib
import json
import shlex
import sys
import warnings

from .._errors import CuboidWarning, Error
from ._build import build


def _setting(typed: str) -> tuple[str, object]:
    name, equals, value = typed.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f'"{typed}" must be ID=VALUE')
    # MONAI's own command takes Python's spelling, and the text "False" would count as true.
    with contextlib.suppress(ValueError):
        return name, json.loads(
            {"True": "true", "False": "false", "None": "null"}.get(value, value)
        )
    return name, value


def _say(kind: str, message: object) -> None:
    """A bundle's text must not steer the terminal."""
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(message))
    print(f"{kind}: {''.join(shown)}", file=sys.stderr)


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m cuboid.monai",
        description="Make an engine of a MONAI bundle, for `cuboid segment`. This runs the "
        "bundle's code, so give it only a bundle that you trust.",
    )
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", help="the folder that holds configs/ and models/")
    add("-o", "--output", required=True, metavar="FILE", help="the engine to write")
    add(
        "--config",
        action="append",
        default=[],
        metavar="FILE",
        help="in place of configs/inference.json; repeat it to merge several",
    )
    add(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="ID=VALUE",
        help="override an item of the config",
    )
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    add("--precision", choices=["fp32", "tf32", "fp16", "bf16"], help="as for `cuboid build`")
    given = parser.parse_args(words)
    _say("note", f'running the code of the bundle "{given.bundle}", with your rights')
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", CuboidWarning)
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            build(
                given.bundle,
                given.output,
                configs=given.config,
                overrides=dict(given.set),
                device=given.device,
                precision=given.precision,
            )
        except Error as error:
            _say("error", error)
            return 1
    print(
        f"Wrote the engine. Next: cuboid segment {shlex.quote(given.output)} SCAN -o labels.nii.gz"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
