#!/usr/bin/env python3
"""Writes the GPU's figures into the README, docs/performance.md and docs/speed.svg."""

from __future__ import annotations

import argparse
import re
import statistics
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_results import (
    COLUMNS,
    HEADLINE,
    INT8_HEADLINE,
    MAIN,
    MODERN,
    MODERN_HEADLINE,
    MODERN_RESULTS,
    NETWORKS,
    OTHERS,
    RESULTS,
    Results,
)

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- gpu_pages.py: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

# A heading, and the text under it for a network: empty where nothing was measured.
Field = tuple[str, Callable[[str], str]]


def paragraph(*sentences: str) -> str:
    words = " ".join(filter(None, sentences))
    return textwrap.fill(words, 110, break_on_hyphens=False) + "\n"


def table(networks: Sequence[str], *fields: Field) -> str:
    """Without the rows and columns that would be empty."""
    shown = [(title, cell) for title, cell in fields if any(map(cell, networks))]
    rows = [[network, *(cell(network) for _, cell in shown)] for network in networks]
    lines = [["Network", *(title for title, _ in shown)], ["---"] * (len(shown) + 1)]
    lines += [row for row in rows if any(row[1:])]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if shown else "Not measured.\n"


class Pages:
    def __init__(self, results: Results) -> None:
        self.results, self.setup = results, results.content["setup"]

    def gain(self, network: str, ours: str, peer: str) -> float | None:
        cells = [self.results.cell(network, column) for column in (ours, peer)]
        return cells[1]["ms"] / cells[0]["ms"] if all("ms" in cell for cell in cells) else None

    def mean(
        self,
        sentence: str,
        ours: str,
        peer: str,
        networks: Sequence[str] = HEADLINE,
        digits: int = 1,
    ) -> str:
        """The sentence with the geometric mean in it, unless a network is missing."""
        gains = [gain for network in networks if (gain := self.gain(network, ours, peer))]
        is_whole = len(gains) == len(networks)
        return sentence.format(f"{statistics.geometric_mean(gains):.{digits}f}") if is_whole else ""

    def field(self, title: str, column: str, key: str, form: Callable[[float], str]) -> Field:
        def text(network: str) -> str:
            cell = self.results.cell(network, column)
            return "failed" if "failure" in cell else form(cell[key]) if key in cell else ""

        return title, text

    def times(self, *columns: str) -> list[Field]:
        return [self.field(COLUMNS[each].title, each, "ms", "{:.3f}".format) for each in columns]

    def speed_up(self, ours: str, peer: str, title: str = "Speed-up") -> Field:
        return title, lambda name: f"{gain:.2f}" if (gain := self.gain(name, ours, peer)) else ""

    def inputs(self) -> Field:
        return "Input", lambda name: self.results.content["networks"].get(name, {}).get("input", "")

    def headline(self) -> str:
        fp16 = self.mean("in FP16 **{} times as fast as torch.compile**", "fp16", "compiled")
        if not fp16:
            raise SystemExit(f"{self.results.path} lacks a time of the columns fp16 and compiled")
        return paragraph(
            f"On one {self.setup['card']}, cuboid runs eight 3D networks {fp16}, in the geometric",
            "mean.",
            self.mean(
                "With no flag on either side, it is **{} times as fast as PyTorch**.",
                "default",
                "pytorch",
            ),
            "TensorRT itself was not measured.",
        )

    def accuracy(self, networks: Sequence[str]) -> str:
        errors = [
            self.field(column.title, key, "error", lambda error: f"{error * 1e3:.2f}")
            for key, column in COLUMNS.items()
        ]
        memory = [
            self.field(f"MB, {title}", key, "activation_bytes", lambda size: f"{size / 1e6:.0f}")
            for key, title in (("fp16", "FP16"), ("default", "no flag"))
        ]
        return table(networks, *errors, *memory)

    def machine(self) -> str:
        setup = self.setup
        return (
            f"The machine had one {setup['card']}, driver {setup['driver']}, {setup['cores']} "
            f"cores, CUDA {setup['CUDA']}, PyTorch {setup['PyTorch']} and cuDNN {setup['cuDNN']}."
        )

    def modern_blocks(self) -> dict[str, str]:
        if not self.setup:
            return {"modern_headline": "", "modern": "Not measured.\n"}
        compared = [name for name in MODERN_HEADLINE if self.gain(name, "fp16", "compiled")]
        *first, last = (MODERN_HEADLINE[name] for name in compared)
        headline = self.mean(
            f"On one {self.setup['card']}, it runs {', '.join(first)} and {last} in FP16 "
            "**{} times as fast as torch.compile**.",
            "fp16",
            "compiled",
            compared,
        )
        tables = [
            table(
                MODERN,
                self.inputs(),
                *self.times("fp16", "graph", "compiled"),
                self.speed_up("fp16", "compiled"),
                *self.times("sm_86", "default", "pytorch"),
            ),
            paragraph("Their errors and memory,", "[as below](#accuracy-memory-and-build-time):"),
            self.accuracy(MODERN),
            paragraph(self.machine()),
        ]
        return {"modern_headline": paragraph(headline), "modern": "\n".join(tables)}

    def int8(self) -> str:
        fields = [
            *self.times("fp16", "int8"),
            self.speed_up("int8", "fp16"),
            *self.times("sm_86", "int8_86"),
            self.speed_up("int8_86", "sm_86"),
            self.field("Layers kept in FP16", "int8", "kept_layers", str),
        ]
        means = paragraph(
            self.mean(
                f"Over {', '.join(INT8_HEADLINE)}, INT8 is **{{}} times as fast as FP16**.",
                "int8",
                "fp16",
                INT8_HEADLINE,
                digits=2,
            ),
            self.mean("As sm_86, it is {} times.", "int8_86", "sm_86", INT8_HEADLINE, digits=2),
        )
        measured = [name for name in MAIN if self.results.cell(name, "int8")]
        return "\n".join(filter(str.strip, (table(measured, *fields), means)))

    def blocks(self) -> dict[str, str]:
        carried = OTHERS[:-1]
        return {
            "headline": self.headline(),
            "fp16": table(
                MAIN,
                self.inputs(),
                *self.times("fp16", "graph", "compiled"),
                self.speed_up("fp16", "compiled"),
            ),
            "int8": self.int8(),
            "default": table(
                NETWORKS, *self.times("default", "pytorch"), self.speed_up("default", "pytorch")
            ),
            "others": table(
                OTHERS, self.inputs(), *self.times("fp16", "graph"), self.speed_up("fp16", "graph")
            )
            + "\n"
            + paragraph(
                self.mean("The first five gain {} times in the mean.", "fp16", "graph", carried),
                "The last is unet3d built with open extents, and tuned for this size.",
            ),
            "generations": table(NETWORKS, *self.times("sm_86", "sm_75"))
            + "\n"
            + paragraph(
                *(
                    self.mean(
                        f"As {column}, the eight gain {{}} times over torch.compile.",
                        column,
                        "compiled",
                    )
                    for column in ("sm_86", "sm_75")
                )
            ),
            "accuracy": self.accuracy(NETWORKS),
            "method": paragraph(self.machine(), self.setup["method"]),
        }

    def chart(self) -> str:
        width, left, top, row, bar = 640, 110, 56, 26, 16

        def label(x: float, y: float, words: str, anchor: str = "start") -> str:
            return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'

        gains = [(gain, name) for name in MAIN if (gain := self.gain(name, "fp16", "compiled"))]
        scale = (width - left - 60) / max(gains)[0]
        bottom = top + row * len(gains)
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 8}" '
            'font-family="sans-serif" font-size="13" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            label(12, 20, f"Speed-up of cuboid over torch.compile ({self.setup['card']}, FP16)"),
        ]
        for index, (gain, name) in enumerate(sorted(gains, reverse=True)):
            y, length = top + row * index, gain * scale
            parts += [
                label(left - 8, y + 12, name, "end"),
                f'<rect x="{left}" y="{y}" width="{length:.0f}" height="{bar}" fill="#3a76c4"/>',
                label(left + length + 6, y + 12, f"{gain:.1f}x"),
            ]
        even = left + scale
        parts += [
            f'<path d="M{even:.0f} {top - 8}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
            label(even, top - 12, "torch.compile", "middle"),
            "</svg>\n",
        ]
        return "\n".join(parts)

    def files(self) -> dict[Path, str]:
        blocks = self.blocks() | Pages(Results(MODERN_RESULTS)).modern_blocks()
        pages = {
            path: BLOCK.sub(lambda found: found[1] + blocks[found[2]] + found[3], path.read_text())
            for path in (ROOT / "README.md", ROOT / "docs/performance.md")
        }
        return pages | {ROOT / "docs/speed.svg": self.chart()}


def main() -> None:
    description = f"{__doc__} They come from {RESULTS} and {MODERN_RESULTS}."
    argparse.ArgumentParser(description=description).parse_args()
    for path, content in Pages(Results(RESULTS)).files().items():
        path.write_text(content)


if __name__ == "__main__":
    main()
