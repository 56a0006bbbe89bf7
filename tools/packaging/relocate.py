"""Makes a folder of programs and libraries work without the toolchain that built them.

The toolchain's libraries are copied in, and are kept apart from other copies that the process may
load, such as the system's libstdc++ or PyTorch's protobuf:

- Each gets a private soname, or the loader would reuse whichever copy came first.
- STB_GNU_UNIQUE symbols become weak. The loader merges unique ones across the whole process, even
  between libraries that were opened with RTLD_LOCAL.
- libstdc++'s symbol versions get private names. Otherwise a copy in the global scope would take
  the calls that it knows, and leave the newer ones to ours.

A library that C++ programs link is the exception to the last. Streams and exceptions pass between
the two, so they must share one libstdc++; see `Runtime`.
"""

import dataclasses
import enum
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.packaging import elf
from tools.packaging.workspace import PackagingError, run

# What manylinux promises. libgcc_s must be the system's, because glibc unwinds threads with it.
SYSTEM_LIBRARIES = frozenset(
    {
        "ld-linux-x86-64.so.2",
        "libc.so.6",
        "libdl.so.2",
        "libgcc_s.so.1",
        "libm.so.6",
        "libpthread.so.0",
        "libresolv.so.2",
        "librt.so.1",
        "libutil.so.1",
    }
)
_OLDEST_GLIBC = (2, 17)
_NEWEST_LIBGCC = (4, 8, 0)  # That of the systems with the oldest glibc.

# NVIDIA's and RDMA's libraries must match the machine's drivers, and doubles are for tests.
_NEVER_SHIPPED = re.compile(r"lib(cuda|cublas|nccl|nv|ibverbs|rdmacm|weft\w*_double)")
_PRIVATE_VERSIONS = {"GLIBCXX_": "WEFTCXX_", "CXXABI_": "WEFABI_"}
# A program that links us has our OpenSSL in its global scope, perhaps beside the system's.
_PRIVATE_VERSIONS_WHEN_LINKED = {"OPENSSL_": "WEFTSSL_"}
LIBRARY_FOLDER = "lib"
RUNTIME_FOLDER = "lib/runtime"
RUNTIME_NAME = "libstdc++.so.6"


class Runtime(enum.Enum):
    """What becomes of libstdc++."""

    # It is kept apart like the other libraries.
    PRIVATE = enum.auto()
    # It keeps its name and versions, so the first copy to be loaded serves the whole process. It
    # has a folder of its own, which a program with a newer copy leaves out of its search path.
    SHARED = enum.auto()


@dataclasses.dataclass(frozen=True)
class Relocated:
    # The toolchain's files that were copied in.
    libraries: list[Path]
    # The oldest version that can run the result.
    glibc: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class _Edits:
    sonames: dict[str, str]
    version_prefixes: dict[str, str]
    search_path: list[Path]
    prefixes: list[Path]


def copy(source: Path, destination: Path) -> None:
    """Copies a file of Bazel's, which are all read-only and executable, with an ordinary mode."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    destination.chmod(0o755 if _is_elf(destination) else 0o644)


def relocate(
    folder: Path,
    toolchain: Path,
    *,
    other_prefixes: Sequence[Path] = (),
    runtime: Runtime = Runtime.PRIVATE,
    extra_libraries: Iterable[str] = (),
) -> Relocated:
    """Rewrites every ELF file under `folder`, and adds what they need in its folder `lib`.

    A library that the toolchain lacks comes from `other_prefixes`. `extra_libraries` are the
    sonames of the toolchain's libraries to add though nothing needs them.
    """
    binaries = find_binaries(folder)
    prefixes = [toolchain, *other_prefixes]
    sources = _find_libraries(binaries, extra_libraries, [prefix / "lib" for prefix in prefixes])
    names = {name: _private_name(name, source) for name, source in sources.items()}
    copies = {name: folder / LIBRARY_FOLDER / names[name] for name in sources}
    edits = _Edits(names, _PRIVATE_VERSIONS, [folder / LIBRARY_FOLDER], prefixes)
    if runtime is Runtime.SHARED:
        names.pop(RUNTIME_NAME, None)
        copies[RUNTIME_NAME] = folder / RUNTIME_FOLDER / RUNTIME_NAME
        search_path = [folder / LIBRARY_FOLDER, folder / RUNTIME_FOLDER]
        edits = _Edits(names, _PRIVATE_VERSIONS_WHEN_LINKED, search_path, prefixes)
    for name, source in sources.items():
        copy(source, copies[name])
        binaries.append(copies[name])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        versions = set().union(*pool.map(lambda file: _rewrite(file, edits, toolchain), binaries))
    return Relocated(sorted(sources.values()), oldest_glibc(versions))


def find_binaries(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file() and _is_elf(file))


def oldest_glibc(versions: Iterable[str]) -> tuple[int, ...]:
    """The oldest glibc whose systems have all these symbol versions."""
    glibc: tuple[int, ...] = _OLDEST_GLIBC
    for version in versions:
        library, _, text = version.partition("_")
        if library not in {"GLIBC", "GCC"}:
            continue
        number = tuple(map(int, text.split("."))) if re.fullmatch(r"[\d.]+", text) else None
        if number is None or (library == "GCC" and number > _NEWEST_LIBGCC):
            raise PackagingError(f"a file needs {version}, which not every system has")
        if library == "GLIBC":
            glibc = max(glibc, number[:2])
    return glibc


def _is_elf(file: Path) -> bool:
    with file.open("rb") as stream:
        return elf.is_elf(stream.read(4))


def _read(file: Path) -> elf.Elf:
    try:
        return elf.Elf(file.read_bytes())
    except ValueError as error:
        raise PackagingError(f"cannot read {file}: {error}") from error


def _find_libraries(
    binaries: list[Path], extra: Iterable[str], folders: list[Path]
) -> dict[str, Path]:
    """The file for each name that `binaries` need, directly or not, and that systems lack."""
    found = {name: (folders[0] / name).resolve() for name in extra}
    pending = [*binaries, *found.values()]
    while pending:
        file = pending.pop()
        if _NEVER_SHIPPED.match(file.name):
            raise PackagingError(f"{file.name} must not be shipped")
        for name in _read(file).needed():
            if name in SYSTEM_LIBRARIES or name in found:
                continue
            if _NEVER_SHIPPED.match(name):
                raise PackagingError(f"{file.name} links {name}, which must not be shipped")
            candidates = [folder / name for folder in folders if (folder / name).is_file()]
            if not candidates:
                places = " or ".join(map(str, folders))
                raise PackagingError(f"{file.name} needs {name}, which is not in {places}")
            found[name] = candidates[0].resolve()
            pending.append(found[name])
    return found


def _private_name(name: str, source: Path) -> str:
    """libz.so.1 becomes libz-weft-0123abcd.so.1, so that two builds can share a process too."""
    stem, extension, version = name.partition(".so")
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:8]
    return f"{stem}-weft-{digest}{extension}{version}"


def _rewrite(file: Path, edits: _Edits, toolchain: Path) -> set[str]:
    """Returns the symbol versions that the file needs."""
    # First, since strip can ruin a file that patchelf has rearranged.
    run(toolchain / "bin/x86_64-conda-linux-gnu-strip", "--strip-unneeded", file)

    binary = _read(file)
    binary.weaken_unique_symbols()
    binary.rename_versions(edits.version_prefixes)
    # OpenSSL and libxml2 would read settings, and load code, from where they were installed. On
    # another machine, anyone might own that folder.
    data = binary.data
    for prefix in map(os.fsencode, edits.prefixes):
        data = data.replace(prefix, b"/dev/null".ljust(len(prefix), b"/"))
    file.write_bytes(data)

    names = edits.sonames
    renamed = [name for name in binary.needed() if name in names]
    options = [word for name in renamed for word in ("--replace-needed", name, names[name])]
    if file.name in names.values():
        options += ["--set-soname", file.name]
    patchelf = toolchain / "bin/patchelf"
    if options:
        run(patchelf, *options, file)
    folders = [f"$ORIGIN/{os.path.relpath(folder, file.parent)}" for folder in edits.search_path]
    run(patchelf, "--set-rpath", ":".join(folders), file)
    return binary.needed_versions()
