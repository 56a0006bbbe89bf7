"""Tests ELF editing and relocation on small libraries, with the real linker and loader."""

import re
import shutil
import subprocess
import sys

import pytest

from tools.packaging import elf, relocate, workspace
from tools.packaging.workspace import PackagingError

TOOLS = "bin/x86_64-conda-linux-gnu-"
# The static variable is a unique symbol.
COUNTER = """
inline int& count() { static int value; return value; }
extern "C" int next() { return count() += STEP; }
extern "C" const char* settings() { return SETTINGS; }
"""
USER = 'extern "C" int next(); extern "C" int use() { return next(); }'


def output(*command):
    return subprocess.check_output(command, text=True, timeout=120).strip()


class Toolchain:
    """The real tools, beside libraries of the test's own."""

    def __init__(self, prefix):
        self.prefix, self.lib = prefix, prefix / "lib"
        self.lib.mkdir(parents=True)
        self.real = workspace.toolchain()
        (prefix / "bin").symlink_to(self.real / "bin")

    def link(self, path, source, *flags):
        path.parent.mkdir(parents=True, exist_ok=True)
        command = [self.real / f"{TOOLS}gcc", "-xc++", "-", "-g", "-fPIC", "-o", path]
        command += [f"-L{self.lib}", f"-Wl,-rpath,{self.lib}", *flags]
        subprocess.run(command, input=source, text=True, check=True, timeout=120)
        return path

    def library(self, path, source, *flags):
        return self.link(path, source, "-shared", f"-Wl,-soname,{path.name}", *flags)

    def counter(self, step):
        script = self.prefix / "versions"
        script.write_text("GLIBCXX_3.4 { global: *; };")
        flags = [
            f"-DSTEP={step}",
            f'-DSETTINGS="{self.prefix}/etc"',
            f"-Wl,--version-script={script}",
        ]
        return self.library(self.lib / "libcounter.so.1", COUNTER, *flags)

    def readelf(self, option, file):
        return output(self.real / f"{TOOLS}readelf", "--wide", option, file)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A relocated and moved tree, and the toolchain that it came from, with its libraries gone."""
    folder = tmp_path_factory.mktemp("made")
    tools, tree = Toolchain(folder / "toolchain"), folder / "tree"
    tools.counter(step=1)
    tools.library(tools.lib / "libuser.so", USER, "-l:libcounter.so.1")
    tools.library(tools.lib / "libunused.so", "")
    plugin = 'extern "C" int use(); extern "C" int call() { return use(); }'
    tools.library(tree / "plugins/plugin.so", plugin, "-luser")
    program = """
        #include <stdio.h>
        extern "C" const char* settings();
        int main() { puts(settings()); }
    """
    tools.link(tree / "program", program, "-l:libcounter.so.1")
    (tree / "notes.txt").write_text(str(tools.prefix))
    result = relocate.relocate(tree, tools.prefix)
    shutil.rmtree(tools.lib)
    return tools, tree.rename(folder / "moved"), result


@pytest.fixture
def tools(tmp_path):
    return Toolchain(tmp_path / "toolchain")


def test_copies_only_what_is_needed_under_private_names(made):
    tools, tree, result = made
    assert result.libraries == [tools.lib / "libcounter.so.1", tools.lib / "libuser.so"]
    counter, user = sorted((tree / "lib").iterdir())
    assert re.fullmatch(r"libcounter-weft-[0-9a-f]{8}\.so\.1", counter.name)
    assert f"soname: [{user.name}]" in tools.readelf("--dynamic", user)
    assert f"Shared library: [{counter.name}]" in tools.readelf("--dynamic", user)
    assert (tree / "notes.txt").read_text() == str(tools.prefix)


def test_runs_when_moved_and_never_looks_in_the_toolchain(made):
    _, tree, _ = made
    assert re.fullmatch("/dev/null/+etc", output(tree / "program"))


def test_strips(made):
    tools, tree, _ = made
    binaries = relocate.find_binaries(tree)
    assert len(binaries) == 4
    for file in binaries:
        assert not re.search(r"\.symtab|\.debug_", tools.readelf("--sections", file))


def test_reports_the_glibc_that_the_files_need(made):
    tools, tree, result = made
    minors = re.findall(r"GLIBC_2\.(\d+)", tools.readelf("--version-info", tree / "program"))
    assert result.glibc == (2, max(17, *map(int, minors)))


@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
@pytest.mark.parametrize("order", ["ours, theirs", "theirs, ours"])
def test_keeps_apart_from_another_copy_of_a_library(made, tools, mode, order):
    _, tree, _ = made
    paths = {"ours": tree / "plugins/plugin.so", "theirs": tools.counter(step=100)}
    program = "import ctypes\n"
    for name in order.split(", "):
        program += f"{name} = ctypes.CDLL({str(paths[name])!r}, ctypes.{mode})\n"
    program += "print(ours.call(), theirs.next(), ours.call(), theirs.next())"
    assert output(sys.executable, "-c", program) == "1 100 2 200"


@pytest.mark.parametrize(
    "name",
    ["libcudart.so.13", "libnccl.so.2", "libibverbs.so.1", "librdmacm.so.1", "libweft_a_double.so"],
)
def test_refuses_what_must_not_be_shipped(tools, tmp_path, name):
    library = tools.library(tools.lib / name, 'extern "C" int next() { return 0; }')
    tools.library(tmp_path / "linked/user.so", USER, f"-l:{name}")
    with pytest.raises(PackagingError, match=f"user.so links {name}, which must not be shipped"):
        relocate.relocate(tmp_path / "linked", tools.prefix)
    relocate.copy(library, tmp_path / "copied" / name)
    with pytest.raises(PackagingError, match=f"{name} must not be shipped"):
        relocate.relocate(tmp_path / "copied", tools.prefix)


def test_takes_from_another_prefix_only_what_the_toolchain_lacks(tools, tmp_path):
    other = Toolchain(tmp_path / "other")
    other.counter(step=100)
    user = other.library(other.lib / "libuser.so", USER, "-l:libcounter.so.1")
    plugin = 'extern "C" int use(); extern "C" int call() { return use(); }'
    other.library(tmp_path / "tree/plugin.so", plugin, "-luser")
    counter = tools.counter(step=1)
    result = relocate.relocate(tmp_path / "tree", tools.prefix, other_prefixes=[other.prefix])
    assert result.libraries == [user, counter]
    for file in relocate.find_binaries(tmp_path / "tree"):
        assert bytes(other.prefix) not in file.read_bytes()


def test_a_shared_runtime_keeps_its_name_and_versions(tools, tmp_path):
    flags = ["-DSTEP=1", '-DSETTINGS=""', f"-Wl,--version-script={tools.prefix}/versions"]
    extra = tools.counter(step=1)
    tools.library(tools.lib / "libstdc++.so.6", COUNTER, *flags)
    user = tools.library(tmp_path / "tree/user.so", USER, "-xnone", tools.lib / "libstdc++.so.6")
    relocate.relocate(
        user.parent, tools.prefix, runtime=relocate.Runtime.SHARED, extra_libraries=[extra.name]
    )
    binary = elf.Elf(user.read_bytes())
    assert "libstdc++.so.6" in binary.needed()
    assert "GLIBCXX_3.4" in binary.needed_versions()
    assert binary.search_path() == ["$ORIGIN/lib", "$ORIGIN/lib/runtime"]
    runtime = elf.Elf((user.parent / "lib/runtime/libstdc++.so.6").read_bytes())
    assert runtime.soname() == "libstdc++.so.6"
    assert len(list(user.parent.glob("lib/libcounter-weft-*"))) == 1


def test_names_a_library_that_is_missing(tools, tmp_path):
    counter = tools.counter(step=1)
    tools.library(tmp_path / "tree/user.so", USER, "-l:libcounter.so.1")
    counter.unlink()
    with pytest.raises(PackagingError, match=r"user.so needs libcounter.so.1, which is not in"):
        relocate.relocate(tmp_path / "tree", tools.prefix)


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ([], (2, 17)),
        (["GLIBC_2.2.5", "GLIBC_2.9", "GCC_4.3.0"], (2, 17)),
        (["GLIBC_2.34", "GLIBC_2.4", "WEFTCXX_3.4.32", "OPENSSL_3.0.0"], (2, 34)),
    ],
)
def test_oldest_glibc(versions, expected):
    assert relocate.oldest_glibc(versions) == expected


@pytest.mark.parametrize("version", ["GLIBC_PRIVATE", "GLIBC_ABI_DT_RELR", "GCC_12.0.0"])
def test_refuses_a_version_that_no_tag_promises(version):
    with pytest.raises(PackagingError, match=version):
        relocate.oldest_glibc([version])


def test_elf_reads_the_dynamic_tables(tools):
    tools.counter(step=1)
    binary = elf.Elf(tools.library(tools.lib / "u.so", USER, "-l:libcounter.so.1").read_bytes())
    assert "libcounter.so.1" in binary.needed()
    assert "GLIBCXX_3.4" in binary.needed_versions()
    assert str(tools.lib) in binary.search_path()


def test_elf_weakens_unique_symbols_and_nothing_else(tools):
    file = tools.counter(step=1)
    before, binary = file.read_bytes(), elf.Elf(file.read_bytes())
    symbols = tools.readelf("--dyn-syms", file)
    assert binary.weaken_unique_symbols() == symbols.count("UNIQUE") == 1
    assert sum(old != new for old, new in zip(before, binary.data, strict=True)) == 1
    file.write_bytes(binary.data)
    assert tools.readelf("--dyn-syms", file) == symbols.replace("UNIQUE", "WEAK  ")


def test_elf_renames_versions_only_in_place(tools):
    file = tools.counter(step=1)
    binary = elf.Elf(file.read_bytes())
    with pytest.raises(ValueError, match="length"):
        binary.rename_versions({"GLIBCXX_": "W_"})
    binary.rename_versions({"GLIBCXX_": "WEFTCXX_"})
    file.write_bytes(binary.data)
    assert "next@@WEFTCXX_3.4" in tools.readelf("--dyn-syms", file)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"#!/bin/sh\n" + data, "not an ELF file"),
        (lambda data: data[:20], "not an ELF file"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:4] + b"\1" + data[5:], "not for x86-64"),
        (lambda data: data[:18] + b"\xb7" + data[19:], "not for x86-64"),
    ],
)
def test_elf_refuses_other_files(tools, damage, message):
    with pytest.raises(ValueError, match=message):
        elf.Elf(damage(tools.counter(step=1).read_bytes()))
