"""These tests need a built command, and make their files in the export environment.

tools/bazel build //tools/weft
tools/toolchain/run export pytest tools/weft/acceptance
"""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def weft(pytestconfig: pytest.Config) -> Path:
    """The program: Bazel's, unless the variable WEFT names another."""
    return Path(os.environ.get("WEFT", pytestconfig.rootpath / "bazel-bin/tools/weft/weft"))


@pytest.fixture(scope="session")
def written_by(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Callable[[str], Path]:
    """Runs a script in the export environment on a new folder, and returns that."""

    def run(script: str) -> Path:
        folder = tmp_path_factory.mktemp(Path(script).stem)
        words = ["tools/toolchain/run", "export", "python", script, str(folder)]
        subprocess.check_call(words, cwd=pytestconfig.rootpath, timeout=3600)
        return folder

    return run
