"""Gathers the licences of the toolchain's packages whose code is shipped."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tools.packaging.workspace import PackagingError

INDEX = "THIRD-PARTY.txt"
# These are compiled into our own files, so no library leads to them.
COMPILED_IN = ("dlpack", "eigen", "nanobind", "nlohmann_json", "rdma-core")
# Code that is compiled into a package, and whose licence is only the first comment of a header.
_EMBEDDED = {"prometheus-cpp": ("CivetWeb", "include/prometheus/civetweb.h")}

_INTRODUCTION = """\
Tensorweft is distributed with code from these conda-forge packages. Each one's licence is in the
folder of its name, and its recipe at conda-forge says where to get its source. The libraries were
stripped, and their names and linking tables were changed.

"""


def write(
    folder: Path,
    toolchain: Path,
    libraries: Iterable[Path],
    compiled_in: Iterable[str] = COMPILED_IN,
    other_prefixes: Sequence[Path] = (),
) -> None:
    """Fills `folder` with an index, and a folder of licences for each package."""
    packages: dict[str, dict[str, Any]] = {}
    for prefix in (toolchain, *other_prefixes):
        for file in (prefix / "conda-meta").glob("*.json"):
            package = json.loads(file.read_text(encoding="utf-8"))
            packages.setdefault(package["name"], package | {"prefix": prefix.resolve()})
    owners = {
        f"{package['prefix']}/{file}": name
        for name, package in packages.items()
        for file in package["files"]
    }
    names = set(compiled_in)
    for library in libraries:
        owner = owners.get(str(library))
        if owner is None:
            raise PackagingError(f"no package owns {library}, so its licence is unknown")
        names.add(owner)

    lines = []
    for name in sorted(names):
        package = packages[name]
        line = f"{name} {package['version']} (build {package['build']}): {package['license']}"
        if not _copy_texts(package, folder / name):
            # Not an error, since it does no harm to someone who only installs.
            print(
                f"warning: the licence of {name} has left the installer's package cache. Before "
                f"you distribute this build, delete {package['prefix']} and build again.",
                file=sys.stderr,
            )
            line += " (its text is missing)"
        if name in _EMBEDDED:
            part, header = _EMBEDDED[name]
            comment = (package["prefix"] / header).read_text(encoding="utf-8").partition("*/")[0]
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / f"{part}.txt").write_text(f"{comment}*/\n", encoding="utf-8")
            line += f"; it includes {part}"
        lines.append(line + "\n")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / INDEX).write_text(_INTRODUCTION + "".join(lines), encoding="utf-8")


def _copy_texts(package: dict[str, Any], destination: Path) -> bool:
    """Most packages keep their licence in the installer's cache, and a few install it."""
    texts = {
        Path(Path(file).name): package["prefix"] / file
        for file in package["files"]
        if file.startswith("share/licenses/")
    }
    if unpacked := package.get("extracted_package_dir"):
        cached = Path(unpacked, "info/licenses")
        texts |= {file.relative_to(cached): file for file in cached.rglob("*") if file.is_file()}
    for name, source in texts.items():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination / name)
    return bool(texts)
