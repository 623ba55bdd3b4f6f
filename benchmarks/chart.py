"""Draws the results of one or more runs as a chart, with a panel for each device.

Where two runs hold the same race on the same hardware, the later one on the command line counts.
"""

import argparse
import math
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

import report

# A bar's label, and a pattern for the start of "file name peer" in the results that it sums up. The first match counts.
GROUPS = {
    "Elementwise ops and kernels": r"activations_gpu (op|kernel)/(?!powi)|activations_cpu op/",
    "Activations, integer power": r"activations_gpu ",
    "A kernel with a while loop": r"activations_cpu kernel/while_loop",
    "Stencil, fractal, N-body, histogram": r"kernels_",
    "Softmax, norms, cross-entropy": r"fusion_\w+ (grid|other)/",
    "Backward passes": r"fusion_gpu backward/",
    "Users' own fused formulas": r"fusion_\w+ formula/",
    "Sums, transpose": r"fusion_gpu copy/",
    "Drawn and everyday formulas": r"(drawn_)?formulas ",
    "NumPy programs": r"programs \w+/plain/",
    "Stencil solvers": r"programs \w+/jax/",
    "PyTorch models": r"models \w+/inference/",
    "A model's first result": r"models \w+/first",
    "Attention": r"attention ",
    "Other ops of sequence models": r"sequence_ops |quantized_and_grouped |generation ",
    "One thread against one": r"one_thread ",
    "Calls from JAX and C": r"native ",
    "Llama training step": r"llama ",
    "cumsum": r"parallel \w+/cumsum",
    "bincount, compact": r"parallel \w+/(bincount|compact)",
    "sort, argsort, top_k": r"sorting ",
    "Sparse graphs": r"parallel \w+/(spmv|bfs)",
    "matmul": r"matmul ",
    "Search for 1,000 words": r"bytes cpu/find",
    "Checksums, decoders, lines": r"bytes cpu/",
    "First call, empty cache": r"activations_cpu kernel/first_call|first_call |simulations \w+/first_",
    "New process to first result": r"launches cpu/new_process",
    "Host time of a kernel launch": r"launches cuda/kernel Triton",
    "Host time of a tiny call": r"launches ",
    "Simulations": r"simulations \w+/forward",
    "Simulations and their gradients": r"simulations \w+/gradient",
    "The webgpu backend": r"webgpu ",
}
# These have no peer that does the same job on the same device: they race a rate, a smaller size or the host.
# The GPU's one other race on bytes would be a bar of its own.
LEFT_OUT = (
    r"(compile_time|debugger|tracing|scaling) |programs cpu/first|bytes cuda/|parallel cuda/bfs|.* hyperscan, mute$"
)

# Each has a contrast of about 4 to 1 with white and with black, since the background is the page's.
INK, WIN, LOSS = "#777f89", "#2f81d6", "#d9622b"
_ROW_INCHES, _TITLE_ROWS = 0.235, 3.2


class CannotDraw(Exception):
    pass


@dataclass(frozen=True)
class Bar:
    label: str
    peers: list[str]
    ratios: list[float]
    """For each race, the ratio to its strongest peer."""

    @property
    def mean(self):
        return statistics.geometric_mean(self.ratios)


def panels(reports):
    """Maps each device's title to its bars."""
    latest = {}
    for each in reports:
        races = {}
        for result in each["results"]:
            kind, device = ("CPU", "cpu") if result["device"] == "cpu" else ("GPU", "cuda")  # WebGPU is on CUDA's GPU.
            title = f"{kind}: {each['hardware'][device].removeprefix('cuda:0: ')}"
            races.setdefault((title, result["file"], result["name"]), []).append(result)
        latest |= races
    titles = sorted({title for title, _, _ in latest}, reverse=True)
    bars = {title: _bars([race for key, race in latest.items() if key[0] == title]) for title in titles}
    return {title: each for title, each in bars.items() if each}


def _bars(races):
    groups = {label: [] for label in GROUPS}
    for race in races:
        strongest = {}
        for result in sorted(race, key=lambda each: each["ratio"]):
            if label := _label(result):
                strongest.setdefault(label, result)
        for label, result in strongest.items():
            groups.setdefault(label, []).append(result)
    return [
        Bar(label, sorted({_peer(each) for each in results}), [each["ratio"] for each in results])
        for label, results in groups.items()
        if results
    ]


def _label(result):
    """A race that no group claims gets a bar of its own, so that nothing is hidden by accident."""
    text = f"{result['file']} {result['name']} {result['peer']}"
    if "seconds" not in result or re.match(LEFT_OUT, text):
        return None
    claims = (label for label, pattern in GROUPS.items() if re.match(pattern, text))
    return next(claims, f"{result['file']} {result['name']}")


def _peer(result):
    return re.sub(r" \d+(x\d+)*$", "", result["peer"])  # Without the block size that served CuPy best.


def draw(reports, path: Path):
    """The format is that of the path's suffix."""
    devices = panels(reports)
    if not devices:
        raise CannotDraw("no race against a peer has a result.")
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise CannotDraw("matplotlib is missing. Where it is installed, run benchmarks/chart.py on the JSON.") from None

    ratios = [ratio for bars in devices.values() for bar in bars for ratio in bar.ratios]
    limits = min(*ratios, 0.5) / 1.15, max(*ratios, 2) * 1.15
    height = sum(len(bars) + _TITLE_ROWS for bars in devices.values()) + 2
    # Text stays text, which keeps the file small, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9, "text.color": INK}):
        figure, top = Figure((9.6, height * _ROW_INCHES)), height
        for title, bars in devices.items():
            figure.text(0.01, (top - 1.2) / height, title, weight="bold", size=10, parse_math=False)
            _panel(figure.add_axes((0.28, (top - 1.8 - len(bars)) / height, 0.37, len(bars) / height)), bars, limits)
            top -= len(bars) + _TITLE_ROWS
        legend = "Speed over the strongest peer's. A bar is the geometric mean of (n) races; its line spans them."
        figure.text(0.01, 0.8 / height, legend)
        figure.savefig(path, transparent=True, metadata={"Date": None} if path.suffix == ".svg" else None)


def _panel(axes, bars, limits):
    """The axis is linear in the ratio's logarithm, so half the speed is as long a bar as twice the speed."""
    low, high = map(math.log2, limits)
    step = 1 + (high - low) // 10
    ticks = [power for power in range(math.ceil(low), math.floor(high) + 1) if power % step == 0]
    axes.set(xlim=(low, high), ylim=(len(bars) - 0.5, -0.5), yticks=[], frame_on=False)
    axes.set_xticks(ticks, [f"{2**power}×" if power >= 0 else f"1/{2**-power}" for power in ticks])
    axes.tick_params(length=0, labelcolor=INK)
    axes.vlines(ticks, -0.5, len(bars) - 0.5, INK, linewidth=[1 if power == 0 else 0.2 for power in ticks])
    beside = {"transform": axes.get_yaxis_transform(), "va": "center", "parse_math": False}
    for row, bar in enumerate(bars):
        colour, count = WIN if bar.mean >= 1 else LOSS, len(bar.ratios)
        axes.barh(row, math.log2(bar.mean), 0.66, color=colour, zorder=2)
        if count > 1:
            span = [math.log2(min(bar.ratios)), math.log2(max(bar.ratios))]
            axes.plot(span, [row, row], "|-", color=INK, linewidth=1, markersize=5, zorder=3)
        axes.text(-0.02, row, bar.label + (f" ({count})" if count > 1 else ""), ha="right", **beside)
        figure = f"{bar.mean:.{2 if bar.mean < 10 else 1}f}×"
        axes.text(1.14, row, figure, ha="right", color=colour, weight="bold", **beside)
        axes.text(1.16, row, ", ".join(bar.peers), **beside)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="JSON files that benchmarks/run.py wrote")
    parser.add_argument("--out", "-o", type=Path, required=True, metavar="FILE", help="an .svg or .png file")
    options, reports = parser.parse_args(arguments), []
    if options.out.suffix not in (".svg", ".png"):
        parser.error("--out must end in .svg or .png")
    for path in options.results:
        try:
            reports.append(report.load(path))
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {path}: {error}")
        if "missing" not in reports[-1]:
            parser.error(f"{path} is one file's report, which names no devices; run that file with benchmarks/run.py")
    try:
        draw(reports, options.out)
    except (CannotDraw, OSError) as reason:
        parser.exit(1, f"No chart: {reason}\n")


if __name__ == "__main__":
    main()
