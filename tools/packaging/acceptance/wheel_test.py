"""Installs the package with pip, for a stock Python, and uses it away from the checkout."""

import dataclasses
import fcntl
import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tools.packaging import backend, relocate, workspace
from tools.packaging.acceptance import support
from tools.packaging.acceptance.support import CACHE, run
from tools.packaging.workspace import ROOT

STOCK_PYTHON = os.environ["WEFT_STOCK_PYTHON"]
PINS = Path(__file__).with_name("peers.txt")


@dataclasses.dataclass
class Installation:
    """A fresh virtual environment, beside a copy of the digits example."""

    folder: Path

    def __post_init__(self):
        run(STOCK_PYTHON, "-m", "venv", self.folder / "venv")
        self.python, self.weft = (self.folder / "venv/bin" / name for name in ("python", "weft"))
        self.digits = shutil.copytree(ROOT / "examples/digits", self.folder / "digits")
        self.programs = shutil.copy(Path(__file__).with_name("programs.py"), self.digits)

    @property
    def package(self):
        (package,) = self.folder.glob("venv/lib/*/site-packages/tensorweft")
        return package

    def pip(self, *arguments):
        """Also checks that the build left no file and no process."""
        scratch = self.folder / "scratch"
        scratch.mkdir()
        # The caller's settings for pip and the toolchain, without what tools/toolchain/run added.
        env = os.environ | {"TMPDIR": str(scratch), "PATH": os.environ["PATH"].partition(":")[2]}
        del env["PYTHONPATH"]
        command = [self.python, "-m", "pip", *arguments, "--no-cache-dir"]
        run(*command, env=env, timeout=support.BUILD_SECONDS)
        assert str(scratch) not in run("sh", "-c", "cat /proc/[0-9]*/cmdline; true")
        scratch.rmdir()

    def install(self, source):
        self.pip("install", source, "--constraint", PINS)

    def run_digits(self, runner=run):
        """Runs the model on two workers, from Python and by the command."""
        runner(self.python, self.programs, "use_tensorweft")
        model, images = self.digits / "model.onnx", self.digits / "images.npy"
        output = runner(self.weft, "run", model, "--input", images, "--local", "2")
        assert "0 1 2 3 4 5 6 7 8 9" in output


@pytest.fixture
def fresh(tmp_path):
    yield Installation(tmp_path)
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """From a wheel that was built from an sdist, which is deleted."""
    site = Installation(tmp_path_factory.mktemp("wheel") / "with a space")
    sdist = site.folder / backend.build_sdist(str(site.folder))
    site.pip("wheel", sdist, "--no-deps", "--wheel-dir", site.folder)
    sdist.unlink()
    (wheel,) = site.folder.glob("*.whl")
    site.install(wheel)
    yield site
    shutil.rmtree(site.folder)


@pytest.fixture(scope="module")
def peers(installed):
    """The variable that adds PyTorch, ONNX and ONNX Runtime. They are large, so they are cached."""
    tag = run(STOCK_PYTHON, "-c", "import sys; print(sys.implementation.cache_tag)").strip()
    folder = CACHE / "peers" / f"{tag}-{hashlib.sha256(PINS.read_bytes()).hexdigest()[:12]}"
    folder.parent.mkdir(exist_ok=True)
    with (folder.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            installed.pip("install", "--no-compile", "--target", folder, "--requirement", PINS)
            (folder / ".complete").touch()
    return {"PYTHONPATH": str(folder)}


def test_runs_on_two_workers(installed):
    installed.run_digits()


def test_runs_with_no_checkout_and_no_toolchain(installed):
    installed.run_digits(support.run_without_sources)


def test_is_self_contained(installed):
    support.require_self_contained(installed.package)
    (licences,) = installed.package.parent.glob("tensorweft-*.dist-info/licenses")
    support.require_licences(licences)


def test_is_tagged_with_the_newest_glibc_that_it_needs(installed):
    (wheel,) = installed.folder.glob("*.whl")
    minor = re.fullmatch(r"tensorweft-.+-cp3\d+-cp3\d+-manylinux_2_(\d+)_x86_64.whl", wheel.name)[1]
    readelf = workspace.toolchain() / "bin/x86_64-conda-linux-gnu-readelf"
    needs = run(readelf, "--version-info", *relocate.find_binaries(installed.package))
    assert int(minor) == max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", needs)))


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_loads_nothing_of_the_checkout_or_the_toolchain(installed, transport):
    processes = json.loads(run(installed.python, installed.programs, "use_tensorweft", transport))
    assert len(processes) == 3
    for files in processes:
        assert str(installed.package / f"plugins/libweft_{transport}.so") in files
        assert [file for file in files if file.startswith((f"{ROOT}/", f"{CACHE}/"))] == []


def test_imports_nothing_from_the_systems_libstdcxx(installed):
    trace = installed.folder / "bindings"
    env = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(trace)}
    run(installed.python, installed.programs, "use", "global_libstdcxx", "tensorweft", env=env)
    # What a file imports from libstdc++ has a version. A template that it instantiates itself has
    # none, and as in any C++ library, a copy in the global scope may stand in for it.
    ours = re.escape(str(installed.package))
    binding = re.compile(rf"binding file {ours}/.* to (.+) \[\d+\]: .*' \[.+\]$", re.MULTILINE)
    providers = {
        Path(provider).name
        for file in installed.folder.glob("bindings.*")
        for provider in binding.findall(file.read_text())
    }
    assert any(name.startswith("libstdc++-weft-") for name in providers)
    assert "libstdc++.so.6" not in providers


def test_has_every_plugin(installed):
    expected = ["gdr", "grpc", "shm", "tcp"]
    if os.environ.get("WEFT_WITHOUT_CUDA") != "1":
        expected += ["cuda", "nccl"]
    listed = {
        plugin["name"]: plugin for plugin in json.loads(run(installed.weft, "plugins", "--json"))
    }
    assert listed["shm"]["available"]
    assert listed["grpc"]["available"]
    for name in expected:
        file = Path(listed[name]["path"])
        assert file.parent == installed.package / "plugins"
        # It may lack its hardware, but it must load.
        run(installed.python, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", file)
    # The other is the metrics' module.
    assert len(list((installed.package / "plugins").iterdir())) == len(expected) + 1


def test_serves_metrics(installed):
    (licences,) = installed.package.parent.glob("tensorweft-*.dist-info/licenses")
    support.require_metrics(installed.weft, licences)


def test_the_command_passes_on_its_version_and_exit_status(installed):
    assert run(installed.weft, "--version") == f"weft {workspace.version()}\n"
    assert "absent.onnx" in run(installed.weft, "run", "absent.onnx", status=2)


def test_launches_ranks(installed):
    rank = (
        "import numpy, tensorweft; group = tensorweft.Group.from_env(); x = numpy.ones(1);"
        "group.all_reduce(x); print(f'sum {x[0]}')"
    )
    output = run(installed.weft, "launch", "-n", "2", "--", installed.python, "-c", rank)
    assert output.count("sum 2.0") == 2


def test_a_plugin_builds_against_the_headers(installed, tmp_path):
    include = run(installed.python, "-c", "import tensorweft; print(tensorweft.get_include())")
    sources = shutil.copytree(ROOT / "examples/transport", tmp_path / "examples/transport")
    flags = ["-std=c++17", "-fPIC", "-shared", "-fvisibility=hidden", f"-I{tmp_path}"]
    plugin = tmp_path / "libweft_example.so"
    run("g++", *flags, f"-I{include.strip()}", *sources.glob("*.cc"), "-o", plugin)
    env = {"WEFT_PLUGIN_PATH": str(tmp_path)}
    run(installed.python, installed.programs, "use_tensorweft", "example", env=env)


@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("others", ["torch", "onnx", "onnxruntime", "torch onnx onnxruntime"])
def test_shares_a_process(installed, peers, others, first):
    order = f"{others} tensorweft" if first else f"tensorweft {others}"
    run(installed.python, installed.programs, "use", *order.split(), env=peers)


def test_exchanges_tensors_with_torch(installed, peers):
    run(installed.python, installed.programs, "exchange_with_torch", env=peers)


def test_installs_from_a_folder(fresh):
    run("tar", "xf", fresh.folder / backend.build_sdist(str(fresh.folder)), "-C", fresh.folder)
    source = fresh.folder / f"tensorweft-{workspace.version()}"

    def listing():
        return {path for path in source.rglob("*") if "__pycache__" not in path.parts}

    before = listing()
    fresh.install(source)
    assert listing() == before
    shutil.rmtree(source)
    fresh.run_digits()


def test_installs_the_last_commit_from_git(fresh):
    fresh.install(f"git+{ROOT.as_uri()}")
    fresh.run_digits()
