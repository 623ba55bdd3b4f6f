"""The one format of results, which a benchmark file and the runner both write as JSON.

A result has a `name`, a `peer`, a `ratio`, and a `floor` and a `goal` that may be null. Above 1, Lanewise is better:
a limit such as "at most 8 times the peer's time" is a floor of 1/8. A race's result also has each contender's
`seconds` or `peak_bytes`, and a geometric mean has the names that it is the `mean_of`.
"""

import json
import statistics
from pathlib import Path

FORMAT = 1
OURS = "lanewise"
_ROW = "{:<34} {:>9} {:>6}  {:<16} {:>9} {:>7} {:>6} {:>5}  {}"
HEADING = _ROW.format("race", "ours, ms", "GB/s", "peer", "its ms", "ratio", "floor", "goal", "").rstrip()


def new(**fields):
    """`errors` and `skipped` map names to reasons."""
    return {"format": FORMAT, "is_complete": False, **fields, "results": [], "errors": {}, "skipped": {}}


def save(report, path: Path):
    """A reader, or a run that is cut off, never sees half a file."""
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(report, indent=1) + "\n")
    draft.replace(path)


def load(path: Path):
    report = json.loads(path.read_text())
    if not isinstance(report, dict) or report.get("format") != FORMAT:
        raise ValueError(f"it does not hold benchmark results in format {FORMAT}")
    return report


def result(name, peer, ratio, floor=None, goal=None, **measurements):
    return {"name": name, "peer": peer, "ratio": ratio, "floor": floor, "goal": goal, **measurements}


def mean(name, results, floor=None, goal=None):
    peers = " or ".join(sorted({each["peer"] for each in results}))
    ratio = statistics.geometric_mean(each["ratio"] for each in results)
    return result(name, peers, ratio, floor, goal, mean_of=[each["name"] for each in results])


def misses_floor(result):
    return result["ratio"] < (result["floor"] or 0)


def has_passed(report):
    return report["is_complete"] and not report["errors"] and not any(map(misses_floor, report["results"]))


def worst(results, bar, count=5):
    """The results that are lowest in proportion to their `bar`, which is "floor" or "goal"."""
    return sorted((each for each in results if each[bar]), key=lambda each: each["ratio"] / each[bar])[:count]


def render(result):
    """A line under `HEADING`."""
    seconds = result.get("seconds")
    ours, theirs = (f"{seconds[name] * 1e3:.4g}" if seconds else "" for name in (OURS, result["peer"]))
    rate = f"{result['gb_per_s']:.0f}" if result.get("gb_per_s") else ""
    floor, goal = (f"{result[bar]:.3g}" if result[bar] else "" for bar in ("floor", "goal"))
    cells = result["name"], ours, rate, result["peer"], theirs, f"{result['ratio']:#.3g}", floor, goal
    return _ROW.format(*cells, _verdict(result)).rstrip()


def _verdict(result):
    if misses_floor(result):
        return "BELOW FLOOR"
    if result["goal"]:
        return "goal met" if result["ratio"] >= result["goal"] else "short of goal"
    return "ok" if result["floor"] else ""
