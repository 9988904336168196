"""Draw each workload's ratio to its fastest peer as an SVG, from files that `--json` wrote. A later file wins."""

import json
import sys
from html import escape
from pathlib import Path
from statistics import median

LEFT, WIDTH, ROW, MOST = 230, 440, 24, 6


def ratios(paths: list[str]) -> dict[str, tuple[str, float]]:
    results = (result for path in paths for result in json.loads(Path(path).read_text())["workloads"])
    return {
        result["workload"]: min(((peer, median(each)) for peer, _, each in result["comparisons"]), key=lambda p: p[1])
        for result in results
    }


def svg(found: dict[str, tuple[str, float]]) -> str:
    height = ROW * (len(found) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 60}" height="{height}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>'
    ]
    for mark in (1, 2):
        x = LEFT + WIDTH * mark // MOST
        parts.append(f'<path d="M{x} {ROW}V{height - ROW // 2}" stroke="#999"/>')
        parts.append(f'<text x="{x}" y="17" text-anchor="middle">{mark}x</text>')
    for row, (name, (peer, ratio)) in enumerate(sorted(found.items(), key=lambda item: -item[1][1]), 1):
        y, length = ROW * row + 6, round(WIDTH * min(ratio, MOST) / MOST)
        parts.append(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(f"{name} / {peer}")}</text>')
        colour = "#2b6cb0" if ratio >= 1 else "#c05621"
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{length}" height="17" fill="{colour}"/>')
        parts.append(f'<text x="{LEFT + length + 6}" y="{y + 13}">{ratio:.1f}x</text>')
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(svg(ratios(sys.argv[1:])))
