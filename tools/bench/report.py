"""Turns the rounds' figures into the tables and plots of docs/performance.md."""

import os
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tools.bench.launch import ROOT, Figures, Side
from tools.bench.sides.timing import TRANSFERS, size_name
from tools.bench.suites import Line, Suite

PAGE = ROOT / "docs/performance.md"

# For each side, its figures in each round.
type Results = Mapping[Side, Sequence[Figures]]


def _digits(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{float(f'{value:.3g}'):,g}"


def duration(seconds: float) -> str:
    units = (1, "s"), (1e-3, "ms"), (1e-6, "µs")
    unit, name = next((pair for pair in units if seconds >= 0.9995 * pair[0]), (1e-9, "ns"))
    return f"{_digits(seconds / unit)} {name}"


def _median(results: Results, side: Side, case: str) -> float:
    return statistics.median(figures[case] for figures in results[side])


def ratios(results: Results, line: Line) -> list[float]:
    rounds = zip(results[line.ours], results[line.peer], strict=True)
    return [ours[line.case] / theirs[line.case] for ours, theirs in rounds]


def is_met(results: Results, line: Line) -> bool:
    return statistics.median(ratios(results, line)) <= line.target


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def _row(results: Results, line: Line) -> list[str]:
    each = ratios(results, line)
    return [
        f"{line.work}, {line.case}",
        duration(_median(results, line.ours, line.case)),
        line.peer.name,
        duration(_median(results, line.peer, line.case)),
        f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})",
        f"{line.target:g}{'' if is_met(results, line) else ': **missed**'}",
    ]


def _native_time(results: Results, line: Line) -> str:
    if line.native is None or line.case not in results[line.native][0]:
        return ""
    return duration(_median(results, line.native, line.case))


def machine() -> str:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{len(os.sched_getaffinity(0))} cores of {name[1] if name else 'an unknown CPU'}"


def tables(suite: Suite, results: Results) -> str:
    header = ["Work", "Our time", "Peer", "Its time", "Ratio (range)", "Target"]
    lines = [_row(results, line) for line in suite.lines]
    if any(line.native for line in suite.lines):
        header.append("Ours from C++")
        for row, line in zip(lines, suite.lines, strict=True):
            row.append(_native_time(results, line))
    parts = [table(header, lines)]
    for side in suite.alone:
        rows = ([case, _digits(_median(results, side, case))] for case in results[side][0])
        parts.append(table(["Measure", "Value"], rows))
    return "\n\n".join([*parts, f"{len(results[suite.sides[0]])} rounds, on {machine()}."])


def replace_block(document: str, name: str, text: str) -> str:
    """Replaces what lies between `<!-- name -->` and the next `<!-- end -->`."""
    before, start, rest = document.partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition("<!-- end -->")
    if not end:
        raise ValueError(f"the document has no block for {name}")
    return f"{before}{start}{text}\n{end}{after}"


def write_block(name: str, text: str) -> None:
    PAGE.write_text(replace_block(PAGE.read_text("utf-8"), name, text), "utf-8")


def plot_transfers(suite: Suite, results: Results, path: Path) -> None:
    """A panel for each of our transports, with the peers that it is held to."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    ours = list(dict.fromkeys(line.ours for line in suite.lines))
    names = [size_name(size) for size in TRANSFERS]
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = figure.subplots(1, len(ours), sharey=True, squeeze=False)[0]
    for panel, side in zip(panels, ours, strict=True):
        peers = dict.fromkeys(line.peer for line in suite.lines if line.ours == side)
        for one, style in zip([side, *peers], ["o-", "s--", "^:"], strict=False):
            times = [_median(results, one, name) * 1e6 for name in names]
            panel.semilogy(names, times, style, label=one.name)
        panel.grid(alpha=0.3)
        panel.legend(loc="upper left")
    panels[0].set_ylabel("One way, µs (lower is better)")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
