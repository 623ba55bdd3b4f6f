"""Runs every benchmark that this machine allows, each in its own process, and writes results.json and chart.svg.

It exits with 1 if a race failed or missed its floor. Each file's own output is kept in the folder's logs/.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import chart
import report
import suite
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

POLL_SECONDS = 1.0
"""Between two looks at a file's results. The runner must not take a core from the races."""


class Run:
    """Keeps the results, their file and the screen up to date."""

    def __init__(self, machine, folder, jobs, progress):
        self.results = report.new(started=datetime.now(UTC).isoformat(timespec="seconds"), **machine)
        self.path = folder / "results.json"
        self._logs, self._jobs, self._progress = folder / "logs", jobs, progress
        self._task = progress.add_task("")

    def all_of(self, benchmarks):
        obstacles = {each: suite.obstacle(each, self.results) for each in benchmarks}
        for benchmark, reason in obstacles.items():
            if reason:
                self._note("skipped", benchmark.name, reason)
        report.save(self.results, self.path)
        allowed = [each for each in benchmarks if not obstacles[each]]
        for done, benchmark in enumerate(allowed):
            self._say(f"\n[{done + 1}/{len(allowed)}] {benchmark.name}\n{report.HEADING}")
            self._progress.update(self._task, description=benchmark.name, completed=done, total=len(allowed))
            self._one(benchmark, done)
        self.results["is_complete"] = True
        report.save(self.results, self.path)

    def _one(self, benchmark, done):
        log = self._logs / f"{benchmark.path.stem}-{benchmark.device}.txt"
        command = [sys.executable, "-u", benchmark.path, benchmark.pattern]
        command += ["--jobs", str(self._jobs)] if benchmark.takes_jobs else []
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "part.json")
            try:
                with _started([*command, "--json", path], log) as process:
                    while process.returncode is None:
                        with contextlib.suppress(subprocess.TimeoutExpired):
                            process.wait(POLL_SECONDS)
                        self._progress.update(self._task, completed=done + _share_done(self._take(benchmark, path)))
            finally:
                part = self._take(benchmark, path)
        # A file that ran to its end exits with 1 for a fault that its results name.
        if not part["is_complete"] or process.returncode not in (0, int(not report.has_passed(part))):
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            self._note("errors", benchmark.name, f"it stopped with status {process.returncode}: {last_line} ({log})")
            report.save(self.results, self.path)

    def _take(self, benchmark, path):
        """Adds what is new in a benchmark's own report, and returns that report."""
        part = report.load(path) if path.exists() else report.new(races=[])
        origin = {"file": benchmark.path.stem, "device": benchmark.device}
        known = sum(origin.items() <= each.items() for each in self.results["results"])
        for each in part["results"][known:]:
            self.results["results"].append(origin | each)
            self._say(report.render(each), "red" if report.misses_floor(each) else None)
        for kind in ("errors", "skipped"):
            for name, reason in part[kind].items():
                self._note(kind, f"{benchmark.name} {name}", reason)
        report.save(self.results, self.path)
        return part

    def _note(self, kind, name, reason):
        if name not in self.results[kind]:
            self.results[kind][name] = reason
            self._say(_notice(kind, name, reason), "red" if kind == "errors" else "dim")

    def _say(self, text, style=None):
        self._progress.console.print(text, style=style)


@contextlib.contextmanager
def _started(command, log):
    """The process leads a group, so that its compile processes end with it."""
    log.parent.mkdir(exist_ok=True)
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, process_group=0
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _share_done(part):
    finished = {each["name"] for each in part["results"]} | {*part["errors"], *part["skipped"]}
    return len(finished & set(part["races"])) / max(len(part["races"]), 1)


def _notice(kind, name, reason):
    first_line = reason.strip().partition("\n")[0]
    return f"{'FAILED' if kind == 'errors' else 'Skipped'} {name}: {first_line}"


def summary(results):
    lines = [_notice(kind, *item) for kind in ("skipped", "errors") for item in results[kind].items()]
    below = sum(map(report.misses_floor, results["results"]))
    lines.append(f"{len(results['results'])} ratios, {below} below the floor.")
    if not results["is_complete"]:
        lines.append("The run was cut off.")
    for bar in ("floor", "goal"):
        worst = report.worst(results["results"], bar)
        lines += [f"\nThe worst ratios against their {bar}s:"] if worst else []
        lines += [
            f"{each['ratio'] / each[bar]:6.0%} of {each[bar]:<6.3g} {each['file']}:{each['device']} {each['name']}: "
            f"{each['ratio']:#.3g} x {each['peer']}"
            for each in worst
        ]
    return "\n".join(lines)


def _options(arguments, benchmarks):
    files = list(dict.fromkeys(each.path.stem for each in benchmarks))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help=f"run only these, in this order: {', '.join(files)}")
    parser.add_argument("--only", choices=["cpu", "gpu"], help="run only the races on this kind of device")
    parser.add_argument("--jobs", type=int, default=1, help="compile in this many processes, in the files that can")
    parser.add_argument("--out", type=Path, default=suite.FOLDER / "results", metavar="FOLDER", help="%(default)s")
    options = parser.parse_args(arguments)
    chosen = list(dict.fromkeys(Path(file).stem for file in options.files)) or files
    if unknown := [file for file in chosen if file not in files]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(files)}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    on_device = [each for each in benchmarks if options.only in (None, "cpu" if each.device == "cpu" else "gpu")]
    options.benchmarks = [each for file in chosen for each in on_device if each.path.stem == file]
    if not options.benchmarks:
        parser.error(f"those files have no {options.only} races")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the output folder: {error}")
    return options


def _surveyed():
    """In another process, so that this one holds no device while the races run."""
    done = subprocess.run([sys.executable, suite.__file__], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\nCannot survey this machine. Use `make bench`, or set PYTHONPATH=src.")
    return json.loads(done.stdout.splitlines()[-1])


def main(arguments=None, benchmarks=suite.BENCHMARKS, survey=_surveyed):
    options, machine = _options(arguments, benchmarks), survey()
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for device, description in machine["hardware"].items():
        console.print(f"{device}: {description}")
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    progress = Progress(
        *columns, console=console, transient=True, refresh_per_second=1 / POLL_SECONDS, disable=not console.is_terminal
    )
    run = Run(machine, options.out, options.jobs, progress)
    with contextlib.suppress(KeyboardInterrupt), progress:
        run.all_of(options.benchmarks)
    console.print(f"\nResults: {run.path}")
    picture = options.out / "chart.svg"
    picture.unlink(missing_ok=True)  # An earlier run's chart must not pass for this one's.
    try:
        chart.draw([run.results], picture)
        console.print(f"Chart: {picture}")
    except chart.CannotDraw as reason:
        console.print(f"No chart: {reason}")
    console.print(summary(run.results))
    return int(not report.has_passed(run.results))


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):  # As Ctrl-C does, these end the running file and give the summary.
        signal.signal(ending, signal.default_int_handler)
    sys.exit(main())
