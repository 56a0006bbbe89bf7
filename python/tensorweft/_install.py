"""Finds the files that are installed with the package."""

from pathlib import Path


def get_include() -> str:
    """The folder to pass to a compiler's `-I`, to build a transport plugin against the SDK."""
    return str(Path(__file__).with_name("include"))
