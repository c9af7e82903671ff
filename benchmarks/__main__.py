"""Time everything, and print the worst gap first: python -m relshot.benchmarks."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from relshot.benchmarks.commands import command_rows, method_rows
from relshot.benchmarks.measures import Row
from relshot.episodes.places import data_dir
lazy from relshot.benchmarks.ratios import ratios

PARTS = "commands", "methods", "ratios"
SIZES = "small", "large"
ENCODERS = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"


def measured(options: argparse.Namespace, folder: Path) -> Iterator[Row]:
    chosen = re.compile(options.only).search
    if "commands" in options.parts:
        yield from command_rows(folder, options.sizes, chosen)
    if "methods" in options.parts:
        yield from method_rows(folder, options.sizes, chosen)
    if "ratios" in options.parts:  # Last, since a child's peak memory starts at its parent's.
        yield from ratios(options.encoders, chosen, options.device)


def line(row: Row) -> str:
    goal = [f"{row.gap:.2f}", f"{row.goal:.1f} {row.unit}"] if row.goal else ["", ""]
    memory = f"{row.megabytes:,.0f} MB" if row.megabytes else ""
    cells = goal[0], row.work, f"{row.value:.2f} {row.unit}", goal[1], memory, row.remark
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--only", default="", help="A pattern for the names of the work to time.")
    parser.add_argument("--encoders", nargs="+", default=ENCODERS, help="For the ratios.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="For the ratios.")
    options, rows = parser.parse_args(), []
    os.environ["BENCH_DATA_DIR"] = str(data_dir().absolute())
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # These runs are nobody's results.
    with TemporaryDirectory() as folder:
        for row in measured(options, Path(folder)):
            rows.append(row)
            print(line(row), file=sys.stderr)
    print("| Gap | Work | Measured | Goal | Peak memory | |\n" + "| --- " * 6 + "|")
    print(*map(line, sorted(rows, key=lambda row: -row.gap)), sep="\n")


if __name__ == "__main__":
    main()
