"""Runs installed programs as on a machine that never had the checkout or the toolchain."""

import functools
import os
import shlex
import subprocess
import urllib.request
from collections.abc import Mapping
from pathlib import Path

import pytest

from tools.packaging import elf, notices, relocate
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
def why_cannot_hide() -> str:
    result = subprocess.run([*_WITHOUT_SOURCES, "true"], capture_output=True, check=False)
    return "" if result.returncode == 0 else result.stderr.decode() or "unshare failed"


def run_without_sources(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Like `run`, in a mount namespace where the checkout and the toolchain are empty folders."""
    if reason := why_cannot_hide():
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
    environments = os.fsencode(CACHE / "env")
    for file in relocate.find_binaries(folder):
        binary = elf.Elf(file.read_bytes())
        (path,) = binary.search_path()
        assert path.startswith("$ORIGIN/"), file
        assert (file.parent / path.removeprefix("$ORIGIN/")).resolve() == libraries.resolve(), file
        assert set(binary.needed()) <= private | relocate.SYSTEM_LIBRARIES, file
        assert binary.weaken_unique_symbols() == 0, file
        assert binary.data.find(environments) == -1, file


def require_metrics(weft: Path, licences: Path) -> None:
    """A worker serves its metrics, whose module has libraries from a second environment."""
    command = [str(weft), "worker", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
    with subprocess.Popen(
        [*_WITHOUT_SOURCES, "timeout", "120", *command],
        env={"PATH": "/usr/bin:/bin"},
        cwd="/",
        stdout=subprocess.PIPE,
        text=True,
    ) as worker:
        try:
            assert worker.stdout is not None
            url = next(line.split()[-1] for line in worker.stdout if line.startswith("metrics on "))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(url, timeout=60) as response:
                assert b"\nweft_" in response.read()
        finally:
            worker.terminate()
    assert "Civetweb developers" in (licences / "prometheus-cpp/CivetWeb.txt").read_text()


def require_licences(folder: Path) -> None:
    index = (folder / notices.INDEX).read_text()
    assert "is missing" not in index
    for name in ("libabseil", "libgrpc", "libprotobuf", "libstdcxx", "onednn", "openssl", "eigen"):
        assert f"\n{name} " in index
        assert any(file.stat().st_size > 500 for file in (folder / name).iterdir())
