"""Unpacks the C++ archive, and uses it with the system's tools.

Every command runs where the checkout and the toolchain are empty folders.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tools.packaging import elf, relocate, workspace
from tools.packaging.acceptance import support
from tools.packaging.acceptance.support import CACHE
from tools.packaging.acceptance.support import run_without_sources as run
from tools.packaging.workspace import ROOT

DIGITS = "0 1 2 3 4 5 6 7 8 9"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's folder, with copies of the examples."""
    assert support.why_cannot_hide() == ""
    folder = tmp_path_factory.mktemp("another machine") / "with a space"
    shutil.copytree(ROOT / "examples", folder / "examples")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def prefix(home, request):
    archive = request.config.getoption("--archive") or (
        workspace.build(["//tools/packaging:archive"]) / "tools/packaging/tensorweft.tar.gz"
    )
    support.run("tar", "xf", Path(archive).absolute(), "-C", home)
    return (home / f"tensorweft-{workspace.version()}").rename(home / "moved")


@pytest.fixture(scope="module")
def digits(home):
    return home / "examples/digits/model.onnx", home / "examples/digits/images.npy"


def cmake(source, prefix, *options):
    build = source / "build"
    run("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    run("cmake", "--build", build, "--parallel", "2")
    return build


@pytest.fixture(scope="module")
def run_model(home, prefix):
    return cmake(home / "examples/cmake", prefix, "-DCMAKE_BUILD_TYPE=Release") / "run_model"


@pytest.fixture(scope="module")
def consumer(home, prefix):
    """A build that uses every target. It has no NDEBUG, unlike the library's."""
    source = shutil.copytree(Path(__file__).with_name("consumer"), home / "consumer")
    return cmake(source, prefix, f"-DEXAMPLES={home}/examples")


def test_the_checkout_and_the_toolchain_are_out_of_reach(home):
    assert run("find", ROOT, CACHE / "env", "-mindepth", "1") == ""


def test_runs_the_readmes_model(prefix, digits):
    model, images = digits
    command = [prefix / "bin/weft", "run", model, "--input", f"images={images}", "--local", "2"]
    assert DIGITS in run(*command)


def test_has_every_plugin_even_through_a_link(home, prefix):
    (home / "weft").symlink_to(prefix / "bin/weft")
    listed = {
        plugin["name"]: plugin for plugin in json.loads(run(home / "weft", "plugins", "--json"))
    }
    expected = ["gdr", "grpc", "shm", "tcp"]
    if os.environ.get("WEFT_WITHOUT_CUDA") != "1":
        expected += ["cuda", "nccl"]
    for name in expected:
        assert Path(listed[name]["path"]).parent == prefix / "lib/plugins"
    # Unlike missing hardware, a plugin that does not load is a failure here.
    report = json.loads(run("sh", "-c", '"$0" doctor --json 2>/dev/null || true', home / "weft"))
    verdicts = {found["verdict"] for found in report["findings"] if found["check"] == "plugins"}
    assert verdicts == {"ok"}


def test_serves_metrics(prefix):
    support.require_metrics(prefix / "bin/weft", prefix / "licenses")


def test_is_self_contained(prefix):
    support.require_licences(prefix / "licenses")
    shipped = {file.name for file in (prefix / "lib").rglob("*.so*")}
    for file in relocate.find_binaries(prefix / "lib"):
        binary = elf.Elf(file.read_bytes())
        assert set(binary.needed()) <= shipped | relocate.SYSTEM_LIBRARIES, file
        assert all(folder.startswith("$ORIGIN/") for folder in binary.search_path()), file
    for file in prefix.rglob("*"):
        assert not file.is_file() or bytes(CACHE / "env") not in file.read_bytes(), file


def test_the_library_exports_only_its_own_namespace(prefix):
    (library,) = prefix.glob("lib/libtensorweft.so.*")
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert len(symbols) > 100
    assert [symbol for symbol in symbols if not re.match(r"_Z[A-Z]+4weft", symbol)] == []


def test_the_cmake_project_runs_a_model_on_local_workers(run_model, digits):
    assert DIGITS in run(run_model, *digits)


def test_a_program_has_one_libstdcxx_and_keeps_the_systems_openssl_apart(home, run_model, digits):
    env = {
        "LD_PRELOAD": "libcrypto.so.3",
        "LD_DEBUG": "bindings",
        "LD_DEBUG_OUTPUT": str(home / "bindings"),
    }
    assert DIGITS in run(
        "env", *(f"{name}={value}" for name, value in env.items()), run_model, *digits
    )
    text = "".join(file.read_text() for file in home.glob("bindings.*"))
    ours = set(re.findall(rf"binding file {re.escape(str(home))}/.*? to (.+) \[\d+\]: ", text))
    for stem in ("libstdc++", "libcrypto"):
        (provider,) = {Path(file).resolve() for file in ours if Path(file).name.startswith(stem)}
        assert provider.is_relative_to(home)


def test_a_debug_build_has_its_own_kernel_on_its_own_workers(consumer):
    assert "state after 6 steps: 4 26 94" in run(consumer / "embed")


def test_an_installed_program_lends_its_openmp_team_and_logs_through_abseil(home, consumer):
    run("cmake", "--install", consumer, "--prefix", home / "installed")
    output = run(home / "installed/bin/team", env={"OMP_WAIT_POLICY": "passive"})
    assert "team.cc:" in output
    assert "sum 499500" in output


def test_an_outside_transport_carries_the_model(prefix, consumer, digits):
    model, images = digits
    command = [prefix / "bin/weft", "run", model, "--input", images, "--local", "2", "--json"]
    env = {"WEFT_PLUGIN_PATH": str(consumer)}
    report = json.loads(run(*command, "--transport", "example", env=env))
    assert {edge["transport"] for edge in report["edges"]} == {"example"}


def test_builds_with_pkg_config_under_a_sanitizer(home, prefix, digits):
    # Unlike $(...) alone, eval honours the escapes in paths with spaces.
    script = """eval 'g++ -std=c++20 -fsanitize=address "$0" -o "$1"' \
        "$(pkg-config --cflags --libs tensorweft)" """
    program = home / "by_pkg_config"
    env = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    run("sh", "-c", script, home / "examples/cmake/run_model.cc", program, env=env)
    assert DIGITS in run(program, *digits, env={"ASAN_OPTIONS": "detect_leaks=0"})


@pytest.mark.parametrize(
    ("wanted", "message"), [("99", "compatible with requested version"), ("COMPONENTS gpu", "gpu")]
)
def test_cmake_refuses_what_the_archive_lacks(prefix, tmp_path, wanted, message):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(P CXX)\n"
        f"find_package(Tensorweft {wanted} REQUIRED)\n"
    )
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    assert message in " ".join(support.run(*command, status=1).split())
