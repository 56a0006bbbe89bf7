"""Finds the files that are installed with the package."""

import os


def get_include() -> str:
    """The folder to pass to a compiler's `-I`, to build a transport plugin against the SDK."""
    # Not pathlib, which would add a sixth to the time that importing this package takes.
    return os.path.join(os.path.dirname(__file__), "include")  # noqa: PTH118, PTH120
