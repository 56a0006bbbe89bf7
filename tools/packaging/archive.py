"""Packs `weft`, the library, plugins and headers, for //tools/packaging:archive."""

import argparse
import re
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from tools.packaging import elf, notices, relocate, workspace
from tools.packaging.workspace import PackagingError

_TEMPLATES = Path(__file__).with_name("templates")
# The folder for each template.
_BUILD_FILES = {
    "TensorweftConfig.cmake": "lib/cmake/Tensorweft",
    "TensorweftConfigVersion.cmake": "lib/cmake/Tensorweft",
    "libtensorweft.so": "lib",
    "tensorweft.pc": "lib/pkgconfig",
}
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


def with_includes(headers: Iterable[Path], root: Path) -> set[Path]:
    """`headers`, and those under `root` that they include. All are relative to `root`."""
    found: set[Path] = set()
    pending = list(headers)
    while pending:
        header = pending.pop()
        if header in found:
            continue
        found.add(header)
        for name in _INCLUDE.findall((root / header).read_text(encoding="utf-8")):
            if name.startswith("absl/"):
                continue
            if not (root / name).is_file():
                raise PackagingError(
                    f"{header} is public, but includes {name}, which is not shipped"
                )
            pending.append(Path(name))
    return found


def _add_headers(folder: Path, public: list[Path], toolchain: Path) -> None:
    for header in with_includes(public, Path()):
        relocate.copy(header, folder / header)
    for header in (toolchain / "include/absl").rglob("*"):
        if header.is_file():
            relocate.copy(header, folder / header.relative_to(toolchain / "include"))


def _add_build_files(folder: Path, values: Mapping[str, str]) -> None:
    for name, place in _BUILD_FILES.items():
        text = (_TEMPLATES / f"{name}.in").read_text(encoding="utf-8")
        (folder / place).mkdir(parents=True, exist_ok=True)
        filled = re.sub(r"@(\w+)@", lambda found: values[found[1]], text)
        (folder / place / name).write_text(filled, encoding="utf-8")


def _lay_out(folder: Path, built: argparse.Namespace) -> None:
    toolchain: Path = built.toolchain
    # The library and the program both look for plugins, and for `weft`, beside their own files.
    lib = folder / relocate.LIBRARY_FOLDER
    # Each release has its own soname, as only the source interface is kept from one to the next.
    library = lib / f"libtensorweft.so.{workspace.version()}"
    relocate.copy(built.library, library)
    relocate.copy(built.program, lib / "weft")
    relocate.copy(built.openmp, lib / "libtensorweft_openmp.a")
    for plugin in built.plugins:
        relocate.copy(plugin, lib / "plugins" / plugin.name)

    # All of Abseil, so that whatever a program calls through its headers links.
    abseil = [elf.Elf(file.read_bytes()).soname() for file in toolchain.glob("lib/libabsl_*.so")]
    relocated = relocate.relocate(
        folder,
        toolchain,
        other_prefixes=built.prefixes,
        runtime=relocate.Runtime.SHARED,
        extra_libraries=abseil,
    )
    workspace.run(toolchain / "bin/patchelf", "--set-soname", library.name, library)
    notices.write(
        folder / "licenses", toolchain, relocated.libraries, other_prefixes=built.prefixes
    )

    (folder / "bin").mkdir()
    (folder / "bin/weft").symlink_to("../lib/weft")
    _add_headers(folder / "include", built.headers, toolchain)
    compiler = toolchain / "bin/x86_64-conda-linux-gnu-gcc"
    values = {
        "VERSION": workspace.version(),
        "GCC_MAJOR": workspace.run(compiler, "-dumpversion").partition(".")[0],
        "ABSEIL": "\n".join(f"  {file.name}" for file in sorted(lib.glob("libabsl_*"))),
    }
    _add_build_files(folder, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("toolchain", "program", "library", "openmp", "output"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in ("prefixes", "plugins", "headers"):
        parser.add_argument(f"--{name}", type=Path, nargs="+", required=True)
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="tensorweft-") as scratch:
            folder = Path(scratch, f"tensorweft-{workspace.version()}")
            _lay_out(folder, arguments)
            with tarfile.open(arguments.output, "w:gz", compresslevel=6) as archive:
                archive.add(folder, folder.name, filter=workspace.without_owner)
    except (PackagingError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
