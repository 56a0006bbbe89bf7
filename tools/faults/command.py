"""What the two commands have in common."""

import argparse
from collections.abc import Callable
from pathlib import Path

from tools.bench import report
from tools.bench.launch import ROOT
from tools.faults import network
from tools.models import weft

PAGE = ROOT / "docs/reliability.md"


def at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return number


def start(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Reads the flags, builds the package, and leaves the machine's network."""
    parser.add_argument("--write", action="store_true", help="update docs/reliability.md")
    parser.add_argument("--package", type=Path, help="default: build //python:package")
    args = parser.parse_args()
    args.package = (args.package or weft.build("//python:package")).absolute()
    if not (args.package / "tensorweft/weft").exists():
        parser.error(f"--package: {args.package} does not hold tensorweft/weft")
    network.leave_the_network()
    return args


def publish(block: str, text: str, write: bool) -> None:
    print(text, flush=True)
    if write:
        PAGE.write_text(report.replace_block(PAGE.read_text("utf-8"), block, text), "utf-8")
