"""Writes a model's files all or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a place for the model. On success, it moves to `path`, with the files beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging:
        model = Path(staging, path.name)
        yield model
        # The model moves last, so that it never exists without its weights.
        for file in sorted(Path(staging).iterdir(), key=lambda file: file == model):
            file.replace(path.parent / file.name)
