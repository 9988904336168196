"""Time shardline beside its peers. Only ratios from one run count: absolute figures differ between machines."""

import argparse
from pathlib import Path

from benchmarks import report, workloads
from benchmarks.checks import DisagreementError
from benchmarks.harness import Contest, Options
from benchmarks.process import ContestantError
from benchmarks.workload import SUBJECT


def _path(text: str) -> Path:
    return Path(text).absolute()


def main() -> None:
    contestants = sorted({entry.name for name in workloads.NAMES for entry in workloads.load(name).contestants})
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES, help="what to run")
    add("--only", nargs="+", choices=contestants, default=contestants, help="who takes part")
    add("--scale", type=float, default=1.0, help="multiplies the number of samples")
    add("--rounds", type=int, default=5, help="timed rounds of at least a second each")
    add("--trial-seconds", type=float, default=0.6, help="time spent on each candidate setting of a peer")
    add("--peers", type=_path, default=".venv-peers", help="the peers' virtual environment")
    add("--photos", type=_path, default="../shared/data/imagenet", help="JPEGs; synthetic ones stand in if absent")
    add("--work", type=_path, default=".bench", help="where prepared data and logs are kept")
    add("--json", type=_path, metavar="FILE", help="also write every round and trial here")
    given = parser.parse_args()
    if min(given.scale, given.rounds, given.trial_seconds) <= 0:
        parser.error("--scale, --rounds and --trial-seconds must be positive")
    if set(given.only) != {SUBJECT} and not given.peers.is_dir():
        parser.error(f"no environment at {given.peers}: `make bench` builds it, and `--only {SUBJECT}` needs none")

    options = Options(given.peers, given.work, given.photos, given.scale, given.rounds, given.trial_seconds, given.only)
    results = []
    print(f"# Benchmarks on {report.MACHINE}\n")
    for name in given.workloads:
        contest = Contest(name, options)
        if not contest.contestants:
            continue
        try:
            results.append(contest.run())
        except (ContestantError, DisagreementError) as error:
            raise SystemExit(f"FAILED {name}: {error}") from error
        print(report.markdown(results[-1]), flush=True)
        if given.json:
            given.json.write_text(report.as_json(results))


if __name__ == "__main__":
    main()
