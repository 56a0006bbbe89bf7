"""Measures what splitting a model over two workers saves in memory on each.

Prints a Markdown table, and fails if a ratio misses its target.
"""

import argparse
import sys
from pathlib import Path

from tools.bench import report
from tools.models import catalog, weft
from tools.models.inputs import Size

MAX_RATIO = 0.75


def peak_mebibytes(program: Path, model: catalog.Model, workers: int) -> list[float]:
    setup = weft.Setup(workers, threads=1)
    result = weft.run(program, model.path(), model.make_inputs(Size.BENCH), setup, repeat=3)
    return [worker["peak_rss_bytes"] / 2**20 for worker in result.report["workers"]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench/memory", description=__doc__)
    catalog.add_models_argument(parser, default=["gpt2-dynamo"])
    weft.add_program_argument(parser)
    args = parser.parse_args()
    program = args.weft or weft.build()
    rows, missed = [], []
    for model in args.models:
        try:
            (whole,), halves = (peak_mebibytes(program, model, workers) for workers in (1, 2))
        except weft.RunError as error:
            sys.exit(f"error: {error}")
        each = ", ".join(f"{half:.0f}" for half in halves)
        ratios = ", ".join(f"{half / whole:.2f}" for half in halves)
        rows.append([model.name, f"{whole:.0f}", each, ratios])
        if max(halves) / whole >= MAX_RATIO:
            missed.append(model.name)
    header = "Model", "Peak RSS of one worker, MiB", "Of each of two, MiB", "Ratios"
    print(report.table(header, rows))
    if missed:
        sys.exit(f"missed: the ratio is not under {MAX_RATIO} for {', '.join(missed)}")


if __name__ == "__main__":
    main()
