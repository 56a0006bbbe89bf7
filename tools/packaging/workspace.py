"""The checkout, its toolchain, and builds with Bazel."""

import contextlib
import os
import re
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_BAZEL = ROOT / "tools/bazel"


class PackagingError(Exception):
    """Something could not be built or packed. The message says why."""


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Runs a command at the checkout's root, and returns its output. Its errors are shown."""
    result = subprocess.run(
        command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, check=False
    )
    if result.returncode != 0:
        words = shlex.join(map(str, command))
        raise PackagingError(f"`{words}` failed with exit status {result.returncode}")
    return result.stdout.strip()


def version() -> str:
    header = ROOT / "core/tensorweft.h"
    found = re.search(r'kVersion\[\] = "(.+)"', header.read_text(encoding="utf-8"))
    if found is None:
        raise PackagingError(f"{header} does not define kVersion")
    return found[1]


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """A filter for `TarFile.add`, so that root does not unpack files for the builder's user ID."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def environment(name: str) -> Path:
    """The prefix of one of tools/toolchain's environments, which is installed if need be."""
    script = 'source tools/toolchain/environment.sh; weft_environment "$1"'
    return Path(run("bash", "-c", script, "bash", name))


def toolchain() -> Path:
    """The prefix of the environment that Bazel builds with."""
    return environment("build")


def build(targets: Sequence[str]) -> Path:
    """Builds as a developer would, and returns bazel-bin."""
    run(_BAZEL, "build", *targets)
    return Path(run(_BAZEL, "info", "bazel-bin"))


@contextlib.contextmanager
def temporary_build(targets: Sequence[str], python: str) -> Iterator[Path]:
    """Builds for the interpreter `python`, and gives a bazel-bin that is then deleted.

    It starts no server, and leaves the checkout and its own build alone. Compiled files stay in the
    disk cache.
    """
    with tempfile.TemporaryDirectory(prefix="tensorweft-") as folder:
        startup = ["--batch", f"--output_base={folder}/output"]
        options = [f"--symlink_prefix={folder}/", "--nobuild_runfile_links", "--curses=no"]
        run(_BAZEL, *startup, "build", *options, *targets, env=os.environ | {"WEFT_PYTHON": python})
        yield Path(folder, "bin")
