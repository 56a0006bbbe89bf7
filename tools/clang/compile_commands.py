"""Writes compile_commands.json, for clangd and other Clang tools, from Bazel's own actions."""

import argparse
import functools
import itertools
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The compiler's arguments for each source file. Paths in the checkout are relative to ROOT.
type Commands = dict[str, list[str]]

_DROPPED = ("-MD", "-Werror", "-fno-canonical-system-headers", "-frandom-seed=")
_DROPPED_WITH_VALUE = ("-MF", "-c", "-o")


def _bazel(command: str, *arguments: str) -> str:
    options = ["--noshow_progress", "--ui_event_filters=-info", "--build_manual_tests"]
    result = subprocess.run(
        [ROOT / "tools/bazel", command, *options, *arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        sys.exit(f"error: bazel {command} failed")
    return result.stdout


@functools.cache
def _system_flags(compiler: str, language: str) -> list[str]:
    """Points Clang at GCC's standard library. It must keep its own built-in headers."""
    sysroot = subprocess.check_output([compiler, "-print-sysroot"], text=True).strip()
    log = subprocess.check_output(
        [compiler, "-x", language, "-E", "-v", "/dev/null"], stderr=subprocess.STDOUT, text=True
    )
    search_path = log.partition("<...> search starts here:")[2].partition("End of search")[0]
    library = [Path(folder).resolve() for folder in search_path.split() if "/c++" in folder]
    builtin = subprocess.check_output([compiler, "-print-file-name=include"], text=True).strip()
    return [
        f"--sysroot={Path(sysroot).resolve()}",
        *(f"-isystem{folder}" for folder in library),
        # Searched last, for what Clang lacks, such as omp.h.
        f"-idirafter{Path(builtin).resolve()}",
    ]


def _without_files(arguments: list[str]) -> list[str]:
    kept = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument in _DROPPED_WITH_VALUE:
            next(remaining)
        elif not argument.startswith(_DROPPED):
            kept.append(argument)
    return kept


@functools.cache
def _output_base() -> str:
    command = [str(ROOT / "tools/bazel"), "info", "output_base"]
    return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()


def _for_clang(arguments: list[str], source: str) -> list[str]:
    # Outside repositories are not under the checkout.
    arguments = [
        f"{_output_base()}/{each}" if flag == "-isystem" and each.startswith("external/") else each
        for flag, each in itertools.pairwise(["", *arguments])
    ]
    language = "c" if source.endswith(".c") else "c++"
    return [*arguments, *_system_flags(arguments[0], language), "-Wno-unknown-warning-option"]


def query(targets: Iterable[str]) -> Commands:
    """Returns the commands for `targets` and what they use, and builds their generated headers."""
    targets = sorted(targets)
    _bazel(
        "build", "--show_result=0", "--output_groups=compilation_prerequisites_INTERNAL_", *targets
    )
    return {source: _for_clang(each, source) for source, each in gcc_commands(targets).items()}


def gcc_commands(targets: list[str], *options: str) -> Commands:
    """Returns the build's own commands, less their input and output files."""
    expression = f"mnemonic(CppCompile, deps({' + '.join(targets)}))"
    output = _bazel(
        "aquery", "--output=jsonproto", "--include_artifacts=false", *options, expression
    )
    graph = json.loads(output or "{}")
    tools = {config["id"] for config in graph.get("configuration", []) if config.get("isTool")}
    commands: Commands = {}
    # A file that is also built as a tool takes the flags of its ordinary build.
    for action in sorted(graph.get("actions", []), key=lambda a: a["configurationId"] in tools):
        arguments = action["arguments"]
        source = arguments[arguments.index("-c") + 1]
        if not source.startswith(("bazel-out/", "external/")):
            commands.setdefault(source, _without_files(arguments))
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compile_commands", description=__doc__)
    parser.add_argument("targets", nargs="*", default=["//..."], help="default: //...")
    entries = [
        {"directory": str(ROOT), "file": source, "arguments": [*arguments, "-c", source]}
        for source, arguments in sorted(query(parser.parse_args().targets).items())
    ]
    path = ROOT / "compile_commands.json"
    path.write_text(json.dumps(entries, indent=1) + "\n")
    print(f"wrote {len(entries)} commands to {path}")


if __name__ == "__main__":
    main()
