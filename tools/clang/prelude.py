"""Precompiles the outside headers that most sources include, which take most of their parsing.

As a command, it prints the Bazel flags that make a sanitizer build use them. An ordinary build
never does, so it still catches a missing #include.
"""

import argparse
import hashlib
import subprocess
from pathlib import Path

from tools.clang import compile_commands
from tools.clang.compile_commands import ROOT

_STANDARD = """algorithm array atomic chrono cmath condition_variable deque filesystem fstream
    functional map memory mutex optional random set span string thread variant vector"""
_ABSEIL = """container/flat_hash_map container/flat_hash_set container/inlined_vector
    functional/any_invocable functional/function_ref log/check log/log status/statusor
    strings/str_cat strings/str_format strings/str_join time/time"""
_HEADERS = [*_STANDARD.split(), *(f"absl/{name}.h" for name in _ABSEIL.split())]
_TEST_HEADERS = [*_HEADERS, "gtest/gtest.h", "gmock/gmock.h"]
_SEARCH_OR_MACRO = ("-I", "-D", "-iquote")


def is_test(source: str) -> bool:
    return source.endswith("_test.cc")


def common_flags(arguments: list[str]) -> tuple[str, ...]:
    """Returns a command's flags, less those that differ by target and leave a prelude valid."""
    kept = []
    remaining = iter(arguments[1:])
    for argument in remaining:
        if argument == "-iquote":
            next(remaining)
        elif argument.startswith("-DNDEBUG") or not argument.startswith(_SEARCH_OR_MACRO):
            kept.append(argument)
    return tuple(kept)


def precompile(compiler: str, flags: tuple[str, ...], for_tests: bool, folder: Path) -> Path:
    """Returns a header under `folder`. Its compiled form has the same name, and then `.gch`."""
    text = "".join(f"#include <{name}>\n" for name in (_TEST_HEADERS if for_tests else _HEADERS))
    digest = hashlib.sha256(repr((compiler, flags, text)).encode()).hexdigest()
    header = folder / f"{digest[:16]}.h"
    compiled = header.with_suffix(".h.gch")
    if not compiled.exists():
        folder.mkdir(parents=True, exist_ok=True)
        header.write_text(text)
        partial = header.with_suffix(".partial")
        command = [compiler, *flags, "-w", "-xc++-header", str(header), "-o", str(partial)]
        subprocess.run(command, cwd=ROOT, check=True)
        partial.rename(compiled)
    return header


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", choices=["asan", "tsan"])
    commands = compile_commands.gcc_commands(
        ["//core/base:base_test"], f"--config={parser.parse_args().config}"
    )
    # GCC reads the header as text wherever a target's own flags do not suit the compiled form.
    for sample, pattern in [
        ("core/base/future.cc", r".*\.cc$,-.*_test\.cc$"),
        ("core/base/future_test.cc", r".*_test\.cc$"),
    ]:
        compiler = commands[sample][0]
        # Bazel lets a source include undeclared files only from inside the toolchain.
        folder = Path(compiler).parents[1] / "share/preludes"
        header = precompile(compiler, common_flags(commands[sample]), is_test(sample), folder)
        print(f"--per_file_copt={pattern}@-include,{header}")


if __name__ == "__main__":
    main()
