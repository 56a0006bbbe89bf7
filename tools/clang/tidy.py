"""Runs clang-tidy on the files given as arguments, relative to the checkout. See tools/lint."""

import collections
import concurrent.futures
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.clang import compile_commands, prelude, tidy_cache
from tools.clang.compile_commands import ROOT, Commands

_DIAGNOSTIC_START = re.compile(r"^(?=\S+:\d+:\d+: (?:error|warning): )", re.MULTILINE)
# Compiling a prelude takes about as long as it saves on this many sources.
_WORTH_A_PRELUDE = 4


def _package(file: str) -> str:
    folder = next(folder for folder in Path(file).parents if (ROOT / folder / "BUILD").exists())
    return f"//{'/'.join(folder.parts)}:all"


def select_units(root: Path, files: list[str], commands: Commands) -> Commands:
    """Chooses what to parse. A header is parsed alone only if none of the sources includes it."""
    sources = [file for file in files if not file.endswith(".h")]
    if orphans := [file for file in (sources if commands else files) if file not in commands]:
        sys.exit(f"error: no Bazel target compiles {', '.join(orphans)}")
    units = {source: commands[source] for source in sources}
    covered = {
        str(file)
        for source, arguments in units.items()
        for file in tidy_cache.project_files(root, source, arguments)
    }
    for header in sorted(set(files) - covered):
        nearest = max(
            sorted(source for source in commands if source.endswith(".cc")),
            key=lambda source: len(os.path.commonprefix([source, header])),
        )
        units[header] = [*commands[nearest], "-xc++-header"]
    return units


def _command(source: str, arguments: list[str]) -> list[str]:
    # GCC's warnings are errors in the build. Clang's differ, and only its checks are wanted here.
    return [str(shutil.which("clang-tidy")), "--quiet", source, "--", *arguments[1:], "-w"]


def _preludes(units: Commands, folder: Path) -> Commands:
    """Precompiles a prelude for each kind of source that is common, and returns the added flags."""
    kinds = collections.defaultdict(list)
    for source, arguments in units.items():
        if source.endswith(".cc"):
            kinds[prelude.common_flags(arguments), prelude.is_test(source)].append(source)
    # The compiler that came with clang-tidy, as no other version's output will do.
    clang = str(max(Path(str(shutil.which("clang-tidy"))).parent.glob("clang-[0-9]*")))
    added: Commands = {}
    for (flags, for_tests), sources in kinds.items():
        if len(sources) >= _WORTH_A_PRELUDE:
            own = (*flags, "--no-default-config", "-fpch-instantiate-templates")
            header = prelude.precompile(clang, own, for_tests, folder)
            added |= {source: ["-include-pch", f"{header}.gch"] for source in sources}
    return added


def _check(
    source: str, arguments: list[str], added: list[str], cache: tidy_cache.Cache
) -> str | None:
    """Returns clang-tidy's complaints, or None if it has none."""
    command = _command(source, arguments)
    key = tidy_cache.key(ROOT, source, command)
    if key not in cache:
        result = subprocess.run(
            [*command, *added], cwd=ROOT, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            crash = f"clang-tidy ended with status {result.returncode} on {source}\n{result.stderr}"
            return result.stdout.replace(f"{ROOT}/", "") or crash
        # A file that was edited meanwhile may not be the one that passed.
        if key != tidy_cache.key(ROOT, source, command):
            return None
    cache.add(key)
    return None


def main() -> None:
    files = sys.argv[1:]
    units = select_units(ROOT, files, compile_commands.query({_package(file) for file in files}))
    cache = tidy_cache.Cache(Path(os.environ["WEFT_CACHE_DIR"], "clang-tidy"))
    # A fault in a header comes back from every file that includes it.
    printed: set[str] = set()
    unchecked = {
        source: arguments
        for source, arguments in units.items()
        if tidy_cache.key(ROOT, source, _command(source, arguments)) not in cache
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        added = _preludes(unchecked, Path(folder))
        for complaints in pool.map(
            lambda source: _check(source, units[source], added.get(source, []), cache), units
        ):
            for diagnostic in _DIAGNOSTIC_START.split(complaints or ""):
                if diagnostic and diagnostic not in printed:
                    printed.add(diagnostic)
                    print(diagnostic, end="", flush=True)
    sys.exit(1 if printed else 0)


if __name__ == "__main__":
    main()
