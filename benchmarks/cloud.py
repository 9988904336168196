"""Time shardline beside its peers from one S3 server, behind a proxy that adds latency and limits each connection."""

import argparse
import os
import resource
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks import checks, report
from benchmarks.harness import Contest, Options, tune
from benchmarks.process import Process
from benchmarks.workload import SUBJECT, Remote, Settings
from tests.servers import programs
from tests.servers.proxy import Proxy

RANKS = 8
# Workers that mostly wait for the network can outnumber the cores.
OPTIONS = {
    SUBJECT: {},
    "webdataset": {"workers": (4, 2, 6)},
    "litdata": {"workers": (2, 0, 4)},
    "mosaic": {"workers": (2, 0, 4)},
}
# Mosaic has one dataset that streams, and the others are what the fastest peers do best with from disk.
SETTLED = {"dataset": "streaming", "decoder": "simplejpeg", "normalise": "caller"}


class Race:
    """One workload. Every cold run gets an empty cache, and its clock starts before the dataset is opened."""

    def __init__(self, contest: Contest, proxy: Proxy, endpoint: str, caches: Path) -> None:
        self.contest, self.proxy, self.caches = contest, proxy, caches
        self.client = programs.s3_client(endpoint)
        self.figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.settings: dict[str, Settings] = {}
        self.remotes: dict[str, Remote] = {}

    def run(self) -> None:
        contest = self.contest
        expected = contest.workload.summarise(contest.workload.reference(contest.source))
        with ExitStack() as stack:
            processes = [stack.enter_context(closing(contest.launch(name, self.proxy.url))) for name in OPTIONS]
            for process in processes:
                self._prepare(process)
                checks.compare(process.name, process.call("summarise"), expected)
            for _ in range(contest.options.rounds):
                for process in processes:
                    self._round(process)
                processes.reverse()

    def _prepare(self, process: Process) -> None:
        name, folder = process.name, self.caches / "stored" / process.name
        process.call("store", folder, self.contest.source)
        prefix = f"{self.contest.name}/{name}"
        names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
        for file in names:
            self.client.put_object(Bucket=programs.PUBLIC, Key=f"{prefix}/{file}", Body=(folder / file).read_bytes())
        self.remotes[name] = Remote(f"s3://{programs.PUBLIC}/{prefix}", self.proxy.url, names, self.caches / name)
        os.sync()
        options = {**self.contest.contestants[name].options, **OPTIONS[name]}
        options |= {option: (value,) for option, value in SETTLED.items() if option in options}
        # The first run loads code.
        self._cold(process, {option: values[0] for option, values in options.items()})
        self.settings[name] = tune(options, lambda settings: 1 / self._cold(process, settings)[1])[0][0]
        self._cold(process, self.settings[name])

    def _cold(self, process: Process, settings: Settings, **how: object) -> tuple[float, float]:
        last = self.remotes[process.name]
        shutil.rmtree(last.cache, ignore_errors=True)
        # LitData's state names its cache folder, and Mosaic refuses one that its process has used before.
        cache = last.cache if how.get("state") and process.name == "litdata" else tempfile.mkdtemp(dir=self.caches)
        remote = self.remotes[process.name] = replace(last, cache=Path(cache), **{"state": None, "rank": None, **how})
        self.proxy.reset()
        return process.call("time_cold", remote, self.contest.source, settings)

    def _round(self, process: Process) -> None:
        figures, source, settings = self.figures[process.name], self.contest.source, self.settings[process.name]
        before = resource.getrusage(resource.RUSAGE_SELF)
        first, whole = self._cold(process, settings)
        after = resource.getrusage(resource.RUSAGE_SELF)
        figures["cold"].append(source.count / whole)
        figures["first"].append(first)
        figures["requests"].append(len(self.proxy.requests))
        figures["bytes"].append(self.proxy.sent)
        figures["proxy"].append((sum(after[:2]) - sum(before[:2])) / whole)
        if process.name == SUBJECT:
            # Small members stay in memory from the second epoch on, wherever they come from.
            figures["cached, second"].append(process.call("time_epochs", 0))
            figures["cached"].append(process.call("time_epochs", 1.0))
            process.call("start", self.caches / "stored" / SUBJECT, source, {})
            figures["disk, first"].append(process.call("time_epochs", 0))
            figures["disk, second"].append(process.call("time_epochs", 0))
            figures["disk"].append(process.call("time_epochs", 1.0))
            self._cold(process, settings)
        if state := process.call("state_at_half", source):
            figures["resumed"].append(self._cold(process, settings, state=state)[0])

    def ranks_share(self) -> float:
        """Return what ranks with separate caches download in an epoch, over the size of the dataset."""
        sent, folder = 0, self.caches / "stored" / SUBJECT
        with closing(self.contest.launch(SUBJECT, self.proxy.url)) as process:
            for rank in range(RANKS):
                self._cold(process, {}, rank=(rank, RANKS))
                sent += self.proxy.sent
        return sent / sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def markdown(self) -> str:
        ours, peers = self.figures[SUBJECT], [self.figures[name] for name in OPTIONS if name != SUBJECT]

        def ratio(these: list[float], those: list[float]) -> str:
            each = [this / that for this, that in zip(these, those, strict=True)]
            return f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})"

        def best(figure: str, pick: object) -> list[float]:
            return pick((peer[figure] for peer in peers if peer[figure]), key=median)

        lines = [
            f"## {self.contest.name}, {self.contest.source.count:,} samples",
            "",
            "| Contestant | Cold samples/s | First batch, s | After a resume, s | Requests | MB | Settings |",
            "|---|--:|--:|--:|--:|--:|---|",
        ]
        for name in OPTIONS:
            of = {figure: median(values) for figure, values in self.figures[name].items() if values}
            resumed = f"{of['resumed']:.2f}" if "resumed" in of else "cannot"
            cells = (
                f"{of['cold']:,.0f} | {of['first']:.2f} | {resumed} | {of['requests']:.0f} | {of['bytes'] / 1e6:.0f}"
            )
            lines.append(f"| {name} | {cells} | {self.settings[name] or 'defaults'} |")
        lines += [
            "",
            f"- Cold epoch over the fastest peer's: {ratio(ours['cold'], best('cold', max))}. Target 2.",
            f"- Cold epoch over our first from disk: {ratio(ours['cold'], ours['disk, first'])}. Or target 0.9.",
            f"- First batch over the quickest peer's: {ratio(ours['first'], best('first', min))}. Target 0.5.",
            f"- The same after a resume: {ratio(ours['resumed'], best('resumed', min))}. Target 0.5.",
            f"- Second epoch over that from disk: {ratio(ours['cached, second'], ours['disk, second'])}. Target 0.95.",
            f"- Later epochs over those from disk: {ratio(ours['cached'], ours['disk'])}.",
            f"- Bytes for {RANKS} ranks over the dataset's: {self.ranks_share():.3f}. Target 1.1.",
            f"- The proxy took {median(ours['proxy']):.2f} of a core during our cold epoch, and the server more.",
        ]
        return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cloud", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=("photos", "tokens"), default=("photos", "tokens"))
    add("--latency", type=float, default=30, help="milliseconds added to each request")
    add("--bandwidth", type=float, default=85, help="MB a second on each connection, by default about what S3 gives")
    add("--scale", type=float, default=1.0)
    add("--rounds", type=int, default=3)
    add("--peers", type=Path, default=".venv-peers")
    add("--photos", type=Path, default="../shared/data/imagenet")
    add("--work", type=Path, default=".bench")
    given = parser.parse_args()
    places = (path.absolute() for path in (given.peers, given.work, given.photos))
    options = Options(*places, given.scale, given.rounds, 0, OPTIONS)
    options.work.mkdir(parents=True, exist_ok=True)
    print(f"# From S3 with {given.latency:g} ms and {given.bandwidth:g} MB/s a connection, on {report.MACHINE}\n")
    for name in given.workloads:
        with (
            tempfile.TemporaryDirectory(dir=options.work) as scratch,
            programs.s3(Path(scratch, "server")) as endpoint,
            Proxy(endpoint, given.latency / 1e3, given.bandwidth * 1e6) as proxy,
        ):
            race = Race(Contest(name, options), proxy, endpoint, Path(scratch))
            race.run()
            print(race.markdown(), flush=True)


if __name__ == "__main__":
    main()
