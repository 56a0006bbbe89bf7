"""The `weft` on PATH. It becomes the program in the package, without importing the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the program and its children would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(__file__).with_name("tensorweft") / "weft"
    os.execv(program, [str(program), *sys.argv[1:]])
