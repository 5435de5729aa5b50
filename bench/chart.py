#!/usr/bin/env python3
"""Draws docs/speed.svg from the first table of docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, LEFT, TOP, ROW, BAR = 640, 110, 56, 26, 16


def speed_ups() -> list[tuple[str, float]]:
    section = (DOCS / "performance.md").read_text().split("\n## ")[1]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("|")]
    return sorted(((row[0], float(row[-1])) for row in rows[2:]), key=lambda row: -row[1])


def label(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def main() -> None:
    rows = speed_ups()
    scale = (WIDTH - LEFT - 60) / rows[0][1]
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 8}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        label(12, 20, "Speed-up of cuboid over torch.compile (H200, FP16)"),
    ]
    for index, (name, value) in enumerate(rows):
        y, length = TOP + ROW * index, value * scale
        parts += [
            label(LEFT - 8, y + 12, name, "end"),
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR}" fill="#3a76c4"/>',
            label(LEFT + length + 6, y + 12, f"{value:.1f}x"),
        ]
    even = LEFT + scale
    parts += [
        f'<path d="M{even:.0f} {TOP - 8}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        label(even, TOP - 12, "torch.compile", "middle"),
        "</svg>\n",
    ]
    (DOCS / "speed.svg").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
