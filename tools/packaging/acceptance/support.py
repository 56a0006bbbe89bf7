"""Runs installed programs as on a machine that never had the checkout or the toolchain."""

import functools
import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

import pytest

from tools.packaging import elf, notices, relocate, workspace
from tools.packaging.workspace import ROOT

CACHE = Path(os.environ["WEFT_CACHE_DIR"])
# A first build compiles everything.
BUILD_SECONDS = 7200
_HIDE = (
    'for folder in "$1" "$2"; do mount -t tmpfs none "$folder" || exit; done; shift 2; exec "$@"'
)
_WITHOUT_SOURCES = ["unshare", "--map-root-user", "--mount", "sh", "-c", _HIDE, "sh"]
_WITHOUT_SOURCES += [str(CACHE / "env"), str(ROOT)]


def run(
    *command: str | Path,
    env: Mapping[str, str] | None = None,
    status: int = 0,
    timeout: float = 900,
) -> str:
    """Returns the output and the errors. `env` is added to an almost empty environment."""
    result = subprocess.run(
        command,
        cwd="/",
        env={"PATH": "/usr/bin:/bin", **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
        check=False,
    )
    if result.returncode != status:
        words = shlex.join(map(str, command))
        pytest.fail(f"{words}\nexited with {result.returncode}:\n{result.stdout[-8000:]}", False)
    return result.stdout


@functools.cache
def _why_cannot_hide() -> str:
    result = subprocess.run([*_WITHOUT_SOURCES, "true"], capture_output=True, check=False)
    return "" if result.returncode == 0 else result.stderr.decode() or "unshare failed"


def run_without_sources(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Like `run`, in a mount namespace where the checkout and the toolchain are empty folders."""
    if reason := _why_cannot_hide():
        pytest.skip(f"this machine allows no mount namespace: {reason}")
    return run(*_WITHOUT_SOURCES, *command, env=env)


def require_self_contained(folder: Path) -> None:
    """Every binary under `folder` needs only its neighbours and the system's own libraries."""
    libraries = folder / relocate.LIBRARY_FOLDER
    private = {file.name for file in libraries.iterdir()}
    assert any(name.startswith("libstdc++-weft-") for name in private)
    unwanted = ("libcu", "libnccl", "libnv", "libibverbs", "librdmacm", "libweft")
    assert [name for name in private if name.startswith(unwanted)] == []
    assert list(folder.rglob("*double*")) == []
    toolchain = os.fsencode(workspace.toolchain())
    for file in relocate.find_binaries(folder):
        binary = elf.Elf(file.read_bytes())
        (path,) = binary.search_path()
        assert path.startswith("$ORIGIN/"), file
        assert (file.parent / path.removeprefix("$ORIGIN/")).resolve() == libraries.resolve(), file
        assert set(binary.needed()) <= private | relocate.SYSTEM_LIBRARIES, file
        assert binary.weaken_unique_symbols() == 0, file
        assert binary.data.find(toolchain) == -1, file


def require_licences(folder: Path) -> None:
    index = (folder / notices.INDEX).read_text()
    assert "is missing" not in index
    for name in ("libabseil", "libgrpc", "libprotobuf", "libstdcxx", "onednn", "openssl", "eigen"):
        assert f"\n{name} " in index
        assert any(file.stat().st_size > 500 for file in (folder / name).iterdir())
