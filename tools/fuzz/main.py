"""Fuzzes Tensorweft's parsers, one target at a time. Exits with 1 if anything is found."""

import argparse
import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

from tools.clang.compile_commands import ROOT
from tools.fuzz import builder

# An input that needs more than this is a finding.
_LIMITS = ("-max_len=8192", "-timeout=25", "-rss_limit_mb=2048", "-malloc_limit_mb=256")


@dataclasses.dataclass(frozen=True)
class Result:
    executions: int
    passed: bool
    log: Path


def fuzz(program: Path, seconds: int, cache: Path, addr2line: Path) -> Result:
    """Runs `program` from its seeds, its findings and the inputs that earlier runs kept."""
    folder = cache / program.name
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    # The sanitizers know the tool only by this name.
    symbolizer = folder / "addr2line"
    symbolizer.unlink(missing_ok=True)
    symbolizer.symlink_to(addr2line)
    options = f"allow_addr2line=1:external_symbolizer_path={symbolizer}"
    environment = os.environ | {
        "WEFT_FUZZ_SEEDS": str(corpus),
        "WEFT_PLUGIN_PATH": str(program.parent),
        # The prebuilt protobuf does not move the marks that the container check reads.
        "ASAN_OPTIONS": f"{options}:detect_container_overflow=0:handle_abort=1",
        "UBSAN_OPTIONS": f"{options}:print_stacktrace=1",
    }
    command = [str(program), *_LIMITS, "-print_final_stats=1", "-print_funcs=0"]
    command += [f"-max_total_time={seconds}" if seconds > 0 else "-runs=0"]
    command += [f"-artifact_prefix={folder}/", str(corpus)]
    if (findings := ROOT / "tools/fuzz/findings" / program.name).is_dir():
        command.append(str(findings))
    log = folder / "log"
    with log.open("w") as output:
        run = subprocess.run(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, check=False
        )
    count = re.search(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
    return Result(int(count[1]) if count else 0, run.returncode == 0, log)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/fuzz/run", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument(
        "--seconds", type=int, default=300, help="for each target; 0 only replays (default: 300)"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="compilers run at once")
    arguments = parser.parse_args()
    if arguments.seconds < 0 or arguments.jobs < 1:
        parser.error("--seconds must be at least 0, and --jobs at least 1")

    rules = builder.query_rules()
    known = builder.target_names(rules)
    if unknown := [name for name in arguments.targets if name not in known]:
        parser.error(f"there is no target {unknown[0]!r}; there are {', '.join(known)}")
    cache = Path(os.environ["WEFT_CACHE_DIR"]) / "fuzz"
    clang = builder.Builder(rules, Path(os.environ["WEFT_TOOLCHAIN"]), cache, arguments.jobs)
    passed = True
    for name in arguments.targets or known:
        result = fuzz(clang.build(name), arguments.seconds, cache, clang.tool("addr2line"))
        verdict = "nothing found" if result.passed else f"FAILED; see {result.log}"
        print(f"{name}: {result.executions:,} executions, {verdict}", flush=True)
        passed = passed and result.passed
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: {Path(error.cmd[0]).name} failed with status {error.returncode}")
    except KeyboardInterrupt:
        sys.exit(130)
