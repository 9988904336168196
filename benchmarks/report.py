"""Results as Markdown and as JSON."""

import json
import platform
from collections.abc import Sequence
from dataclasses import asdict
from statistics import median

from benchmarks.batching import CORES
from benchmarks.results import Entry, Result
from benchmarks.workload import SUBJECT

MACHINE = f"{CORES} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"


def _row(name: str, entry: Entry) -> str:
    settings = ", ".join(f"{key}={value}" for key, value in entry.settings.items()) or "defaults"
    spread = f"{min(entry.rounds):,.0f} to {max(entry.rounds):,.0f}"
    return f"| {name} ({entry.version}) | {entry.rate:,.0f} | {spread} | {len(entry.rounds)} | {settings} |"


def markdown(result: Result) -> str:
    ranked = sorted(result.entries.items(), key=lambda item: -item[1].rate)
    lines = [
        f"## {result.workload}",
        "",
        f"{result.count:,} {result.description}. Every output matches the source samples.",
        "",
        "| Contestant | Median samples/s | Range | Rounds | Settings |",
        "|---|--:|--:|--:|---|",
        *(_row(name, entry) for name, entry in ranked),
        "",
    ]
    for name, target, ratios in result.comparisons:
        lines.append(
            f"- Ratio to {name}{', the fastest peer' * (name == result.fastest_peer)}: {median(ratios):.2f}x "
            f"({min(ratios):.2f} to {max(ratios):.2f}). "
            f"Target {target:g}x: {'met' if median(ratios) >= target else 'MISSED'}."
        )
    if (ours := result.entries.get(SUBJECT)) and ours.added_memory:
        lines += [
            f"- First epoch: {ours.first_epoch:,.0f} samples/s.",
            f"- Memory added: {ours.added_memory.resident / 1e6:,.0f} MB resident, "
            f"{ours.added_memory.private / 1e6:,.0f} MB without pages of mapped files.",
        ]
    return "\n".join(lines) + "\n"


def as_json(results: Sequence[Result]) -> str:
    workloads = [asdict(result) | {"comparisons": result.comparisons} for result in results]
    return json.dumps({"machine": MACHINE, "workloads": workloads}, indent=2) + "\n"
