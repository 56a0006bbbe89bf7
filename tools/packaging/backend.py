"""The PEP 517 build back end, through which pip builds the package with Bazel."""

import os
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

from tools.packaging import notices, relocate, workspace
from tools.packaging.workspace import ROOT, version

_NAME = "tensorweft"
_COMMAND_MODULE = "_tensorweft_command"
_Settings = Mapping[str, object] | None


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: _Settings = None
) -> str:
    """Lets an installer resolve dependencies before the long build."""
    return _write_dist_info(Path(metadata_directory)).name


def build_wheel(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    """Builds for the interpreter that runs it."""
    with workspace.temporary_build(["//python:package"], sys.executable) as built:
        return pack_wheel(built / "python/package", Path(wheel_directory).absolute()).name


def build_sdist(sdist_directory: str, config_settings: _Settings = None) -> str:
    """Packs the files that git tracks, or in an unpacked sdist, the files that it came with."""
    listing = ROOT / "SOURCES.txt"
    if listing.exists():
        files = listing.read_text(encoding="utf-8").splitlines()
    else:
        tracked = workspace.run("git", "ls-files", "-z").split("\0")
        files = [file for file in tracked if (ROOT / file).is_file()]

    path = Path(sdist_directory, f"{_stem()}.tar.gz")
    with tarfile.open(path, "w:gz", format=tarfile.PAX_FORMAT) as archive:
        for file in files:
            archive.add(ROOT / file, f"{_stem()}/{file}", filter=workspace.without_owner)
        for name, text in {"PKG-INFO": _metadata(), listing.name: "\n".join(files)}.items():
            entry = tarfile.TarInfo(f"{_stem()}/{name}")
            entry.size = len(text.encode())
            archive.addfile(entry, BytesIO(text.encode()))
    return path.name


def pack_wheel(package: Path, destination: Path) -> Path:
    """Makes a wheel in the folder `destination` from what //python:package laid out."""
    toolchain, others = workspace.toolchain(), [workspace.environment("prometheus")]
    with tempfile.TemporaryDirectory(prefix="tensorweft-") as scratch:
        tree, packed = Path(scratch, "tree"), Path(scratch, "packed")
        for file in package.rglob("*"):
            if file.is_file():
                relocate.copy(file, tree / file.relative_to(package))
        relocate.copy(Path(__file__).with_name("command.py"), tree / f"{_COMMAND_MODULE}.py")
        relocated = relocate.relocate(tree / _NAME, toolchain, other_prefixes=others)

        dist_info = _write_dist_info(tree)
        notices.write(dist_info / "licenses", toolchain, relocated.libraries, other_prefixes=others)
        (dist_info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: {__name__}\nRoot-Is-Purelib: false\n"
            f"Tag: {_tag(relocated.glibc)}\n"
        )
        packed.mkdir()
        workspace.run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", packed)
        (wheel,) = packed.iterdir()
        relocate.copy(wheel, destination / wheel.name)
        return destination / wheel.name


def _stem() -> str:
    return f"{_NAME}-{version()}"


def _tag(glibc: tuple[int, ...]) -> str:
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    return f"{python}-{python}{sys.abiflags}-manylinux_{glibc[0]}_{glibc[1]}_{os.uname().machine}"


def _metadata() -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = [
        "Metadata-Version: 2.2",
        f"Name: {project['name']}",
        f"Version: {version()}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
        "Description-Content-Type: text/markdown",
        "",
        (ROOT / project["readme"]).read_text(encoding="utf-8"),
    ]
    return "\n".join(lines)


def _write_dist_info(parent: Path) -> Path:
    folder = parent / f"{_stem()}.dist-info"
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_text(_metadata(), encoding="utf-8")
    (folder / "entry_points.txt").write_text(f"[console_scripts]\nweft = {_COMMAND_MODULE}:main\n")
    return folder
