"""Makes a folder of programs and libraries work without the toolchain that built them.

The toolchain's libraries are copied in, and are kept apart from other copies that the process may
load, such as the system's libstdc++ or PyTorch's protobuf:

- Each gets a private soname, or the loader would reuse whichever copy came first.
- STB_GNU_UNIQUE symbols become weak. The loader merges unique ones across the whole process, even
  between libraries that were opened with RTLD_LOCAL.
- libstdc++'s symbol versions get private names. Otherwise a copy in the global scope would take
  the calls that it knows, and leave the newer ones to ours.
"""

import dataclasses
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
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
LIBRARY_FOLDER = "lib"


@dataclasses.dataclass(frozen=True)
class Relocated:
    # The toolchain's files that were copied in.
    libraries: list[Path]
    # The oldest version that can run the result.
    glibc: tuple[int, ...]


def copy(source: Path, destination: Path) -> None:
    """Copies a file of Bazel's, which are all read-only and executable, with an ordinary mode."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    destination.chmod(0o755 if _is_elf(destination) else 0o644)


def relocate(folder: Path, toolchain: Path) -> Relocated:
    """Rewrites every ELF file under `folder`, and adds what they need in its folder `lib`."""
    binaries = find_binaries(folder)
    sources = _find_libraries(binaries, toolchain / "lib")
    names = {name: _private_name(name, source) for name, source in sources.items()}
    library_folder = folder / LIBRARY_FOLDER
    for name, source in sources.items():
        copy(source, library_folder / names[name])
        binaries.append(library_folder / names[name])

    def rewrite(file: Path) -> set[str]:
        return _rewrite(file, library_folder, names, toolchain)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        versions = set().union(*pool.map(rewrite, binaries))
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


def _find_libraries(binaries: list[Path], folder: Path) -> dict[str, Path]:
    """The file for each name that `binaries` need, directly or not, and that systems lack."""
    found: dict[str, Path] = {}
    pending = list(binaries)
    while pending:
        file = pending.pop()
        if _NEVER_SHIPPED.match(file.name):
            raise PackagingError(f"{file.name} must not be shipped")
        for name in _read(file).needed():
            if name in SYSTEM_LIBRARIES or name in found:
                continue
            if _NEVER_SHIPPED.match(name):
                raise PackagingError(f"{file.name} links {name}, which must not be shipped")
            if not (folder / name).is_file():
                raise PackagingError(f"{file.name} needs {name}, which is not in {folder}")
            found[name] = (folder / name).resolve()
            pending.append(found[name])
    return found


def _private_name(name: str, source: Path) -> str:
    """libz.so.1 becomes libz-weft-0123abcd.so.1, so that two builds can share a process too."""
    stem, extension, version = name.partition(".so")
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:8]
    return f"{stem}-weft-{digest}{extension}{version}"


def _rewrite(file: Path, library_folder: Path, names: dict[str, str], toolchain: Path) -> set[str]:
    """Returns the symbol versions that the file needs."""
    # First, since strip can ruin a file that patchelf has rearranged.
    run(toolchain / "bin/x86_64-conda-linux-gnu-strip", "--strip-unneeded", file)

    binary = _read(file)
    binary.weaken_unique_symbols()
    binary.rename_versions(_PRIVATE_VERSIONS)
    # OpenSSL and libxml2 would read settings, and load code, from where they were installed. On
    # another machine, anyone might own that folder.
    prefix = os.fsencode(toolchain)
    file.write_bytes(binary.data.replace(prefix, b"/dev/null".ljust(len(prefix), b"/")))

    renamed = [name for name in binary.needed() if name in names]
    options = [word for name in renamed for word in ("--replace-needed", name, names[name])]
    if file.parent == library_folder:
        options += ["--set-soname", file.name]
    patchelf = toolchain / "bin/patchelf"
    if options:
        run(patchelf, *options, file)
    run(patchelf, "--set-rpath", f"$ORIGIN/{os.path.relpath(library_folder, file.parent)}", file)
    return binary.needed_versions()
