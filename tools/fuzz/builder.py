"""Builds fuzz targets with Clang, from the sources that Bazel's rules name.

The ordinary toolchain is GCC, which has no libFuzzer. Only what a target depends on is compiled.
"""

import concurrent.futures
import dataclasses
import hashlib
import json
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.clang import prelude
from tools.clang.compile_commands import ROOT

_PACKAGE = "//tools/fuzz:"
_SUFFIX = "_fuzzer"
_TRIPLE = "x86_64-conda-linux-gnu"
_SANITIZERS = "-fsanitize=address,undefined"


@dataclasses.dataclass(frozen=True)
class Rule:
    srcs: list[str]
    deps: list[str]
    data: list[str]
    defines: list[str]
    linkopts: list[str]


type Rules = dict[str, Rule]


def query_rules() -> Rules:
    """Returns the C++ rules that the fuzz targets need, by label."""
    # Not from the test, whose implicit dependencies Bazel would have to download.
    expression = f'kind("cc_library|cc_binary", deps(kind(cc_library, {_PACKAGE}all)))'
    options = ["--noshow_progress", "--noimplicit_deps", "--output=streamed_jsonproto"]
    output = subprocess.check_output(
        [ROOT / "tools/bazel", "query", *options, expression], cwd=ROOT, text=True
    )
    rules = {}
    for line in output.splitlines():
        rule = json.loads(line)["rule"]
        lists = {each["name"]: each.get("stringListValue", []) for each in rule["attribute"]}
        deps = lists["deps"] + lists.get("implementation_deps", [])
        rules[rule["name"]] = Rule(
            lists["srcs"], deps, lists["data"], lists["defines"], lists["linkopts"]
        )
    return rules


def target_names(rules: Rules) -> list[str]:
    return sorted(
        label.removeprefix(_PACKAGE).removesuffix(_SUFFIX)
        for label in rules
        if label.startswith(_PACKAGE) and label.endswith(_SUFFIX)
    )


def _closure(rules: Rules, roots: Iterable[str]) -> list[Rule]:
    labels = list(roots)
    for label in labels:
        labels.extend(dep for dep in rules[label].deps if dep not in labels)
    return [rules[label] for label in labels]


def _is_stale(output: Path, inputs: Iterable[Path]) -> bool:
    if not output.exists():
        return True
    made = output.stat().st_mtime_ns
    return any(not each.exists() or each.stat().st_mtime_ns > made for each in inputs)


class Builder:
    """Keeps its outputs under `cache`, and remakes those whose sources have changed."""

    def __init__(self, rules: Rules, toolchain: Path, cache: Path, jobs: int) -> None:
        self._rules = rules
        self._toolchain = toolchain
        self._jobs = jobs
        self._clang = str(max(Path(str(shutil.which("clang-tidy"))).parent.glob("clang++-[0-9]*")))
        gcc = self.tool("gcc")
        libgcc = subprocess.check_output([gcc, "-print-libgcc-file-name"], text=True).strip()
        sysroot = subprocess.check_output([gcc, "-print-sysroot"], text=True).strip()
        self._driver_flags = (
            "--no-default-config",
            f"--gcc-install-dir={Path(libgcc).parent.resolve()}",
            f"--sysroot={Path(sysroot).resolve()}",
            _SANITIZERS,
        )
        self._flags = (
            *self._driver_flags,
            *("-std=c++20", "-O1", "-gline-tables-only", "-fPIC", "-fno-omit-frame-pointer", "-w"),
            *("-fsanitize=fuzzer-no-link", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"),
            # The prebuilt libraries have GCC's names for templates, and no debug layouts.
            *("-fclang-abi-compat=17", "-DNDEBUG", "-DNDEBUG_SANITIZER"),
            *sorted({f"-D{define}" for rule in rules.values() for define in rule.defines}),
            f"-isystem{toolchain}/include",
            "-fpch-instantiate-templates",
        )
        digest = hashlib.sha256(repr((ROOT, self._clang, self._flags)).encode()).hexdigest()
        self._folder = cache / digest[:12]
        self.programs = self._folder / "bin"

    def tool(self, name: str) -> Path:
        return self._toolchain / "bin" / f"{_TRIPLE}-{name}"

    def build(self, target: str) -> Path:
        """Returns the program. The plugins that it loads lie beside it."""
        label = f"{_PACKAGE}{target}{_SUFFIX}"
        exports = f"-Wl,--version-script={ROOT}/core/transport/sdk/exports.lds"
        for plugin in self._rules[label].data:
            if plugin.endswith(".so"):
                self._link(plugin.partition(":")[2], [plugin], ["-shared", exports])
        roots = [label, f"{_PACKAGE}libfuzzer_entry"]
        return self._link(target, roots, ["-fsanitize=fuzzer", "-rdynamic"])

    def _link(self, name: str, roots: Sequence[str], flags: Sequence[str]) -> Path:
        rules = _closure(self._rules, roots)
        labels = sorted({label for rule in rules for label in rule.srcs if label.endswith(".cc")})
        sources = [self._source(label) for label in labels]
        header = prelude.precompile(self._clang, self._flags, False, self._folder)
        with concurrent.futures.ThreadPoolExecutor(self._jobs) as pool:
            objects = list(pool.map(lambda source: self._compile(source, header), sources))
        output = self.programs / name
        if _is_stale(output, objects):
            self.programs.mkdir(exist_ok=True)
            lib = self._toolchain / "lib"
            command = [self._clang, *self._driver_flags, *flags, f"--ld-path={self.tool('ld')}"]
            command += [*map(str, objects), f"-L{lib}", f"-Wl,-rpath,{lib}", "-pthread"]
            command += [flag for rule in rules for flag in rule.linkopts if flag.startswith("-l")]
            subprocess.run([*command, "-o", output], check=True)
        return output

    def _source(self, label: str) -> Path:
        """Returns a source's path, and generates it if it comes from a .proto file."""
        path = label.removeprefix("//").replace(":", "/")
        if not path.endswith(".pb.cc"):
            return Path(path)
        proto = path.removesuffix(".pb.cc") + ".proto"
        if _is_stale(self._folder / path, [ROOT / proto]):
            self._folder.mkdir(parents=True, exist_ok=True)
            protoc = self._toolchain / "bin/protoc"
            subprocess.run([protoc, f"--cpp_out={self._folder}", proto], cwd=ROOT, check=True)
        return self._folder / path

    def _compile(self, source: Path, header: Path) -> Path:
        output = (self._folder / source).with_suffix(".o")
        listing = output.with_suffix(".d")
        names = listing.read_text().split()[1:] if listing.exists() else [str(source)]
        if _is_stale(output, (ROOT / name for name in names if name != "\\")):
            print(f"Compiling {source}", flush=True)
            output.parent.mkdir(parents=True, exist_ok=True)
            command = [self._clang, *self._flags, "-include-pch", f"{header}.gch", "-MMD"]
            command += ["-iquote", ".", "-iquote", str(self._folder), "-c", str(source)]
            subprocess.run([*command, "-o", output], cwd=ROOT, check=True)
        return output
