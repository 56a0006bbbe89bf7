"""Builds the GPU bundle, and runs it on the doubles of CUDA and NCCL."""

import json
import os
import re
import shutil

import onnx
import pytest
from onnx import numpy_helper

from tools.packaging import gpu_bundle, workspace
from tools.packaging.acceptance import support
from tools.packaging.acceptance.support import run
from tools.packaging.workspace import ROOT


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "bundle.tar.gz"
    run(ROOT / "tools/packaging/gpu_bundle", path, env=os.environ, timeout=support.BUILD_SECONDS)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def bundle(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("another machine") / "with a space"
    folder.mkdir()
    run("tar", "xf", archive, "-C", folder)
    yield folder / gpu_bundle.NAME
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def doubles():
    cuda, nccl = (f"plugins/{name}/double/libweft_{name}_double.so" for name in ("cuda", "nccl"))
    built = workspace.build(["//{}:{}".format(*file.rsplit("/", 1)) for file in (cuda, nccl)])
    return {
        "WEFT_CUDA_RUNTIME_LIBRARY": str(built / cuda),
        "WEFT_CUDA_BLAS_LIBRARY": str(built / cuda),
        "WEFT_NCCL_LIBRARY": str(built / nccl),
        "WEFT_CUDA_DOUBLE_DEVICES": "1",
    }


def test_is_under_50_mib(archive):
    assert archive.stat().st_size < 50 * 1024 * 1024


def test_is_self_contained(bundle):
    support.require_self_contained(bundle)
    support.require_licences(bundle / "licenses")


def test_runs_with_no_checkout_and_no_toolchain(bundle):
    model, x = bundle / "models/encoder.onnx", bundle / "models/x.npy"
    output = support.run_without_sources(
        bundle / "weft", "run", model, "--input", x, "--local", "2"
    )
    assert "y: float32 [8,128,256]" in output


def test_times_only_the_gpu(bundle):
    plan = run(bundle / "weft", "plan", bundle / "models/encoder.onnx", "--device=cuda", "--json")
    assert json.loads(plan)["stages"][0]["host_nodes"] == []


def test_passes_on_the_doubles(bundle, doubles):
    output = run(bundle / "check", "--repeat", "1", env=doubles)
    print(output)
    assert output.endswith("kernels: passed\nnccl: passed\nspeed: passed\n3 passed, 0 failed\n")
    kernels, nccl, _ = map(int, re.findall(r"(\d+) passed, 0 failed", output))
    assert kernels > 500
    assert nccl > 20
    for device in ("cuda:0", "cpu"):
        assert float(re.search(rf"^{device} +([\d.]+) ms a step", output, re.MULTILINE)[1]) > 0
    assert "note: WEFT_NCCL_LIBRARY is " in output


def test_fails_if_the_outputs_differ(bundle, doubles, tmp_path):
    changed = shutil.copytree(bundle, tmp_path / "changed", copy_function=os.link)
    model = onnx.load(changed / "models/comparison.onnx")
    # With a tolerance of zero, no two values are close.
    (tolerance,) = model.graph.initializer
    tolerance.raw_data = (numpy_helper.to_array(tolerance) * 0).tobytes()
    (changed / "models/comparison.onnx").unlink()
    onnx.save(model, changed / "models/comparison.onnx")
    output = run(changed / "check", "--repeat", "1", "speed", env=doubles, status=1)
    shutil.rmtree(changed)
    assert "differs from the CPU's in 262144 values" in output
    assert output.endswith("speed: FAILED\n0 passed, 1 failed\n")


def test_fails_without_nccl(bundle, doubles):
    env = doubles | {"WEFT_NCCL_LIBRARY": str(bundle / "absent.so")}
    assert run(bundle / "check", "nccl", env=env, status=1).endswith("0 passed, 1 failed\n")


def test_says_that_there_is_no_driver(bundle, doubles):
    output = run(bundle / "check", env=doubles | {"WEFT_CUDA_DOUBLE_DEVICES": "0"}, status=2)
    assert re.search(r"^error: nothing was checked.* no NVIDIA driver", output, re.MULTILINE)
    assert "passed" not in output


def test_says_that_there_is_no_gpu_with_the_machines_own_libraries(bundle):
    output = run(bundle / "check", env={"CUDA_VISIBLE_DEVICES": ""}, status=2)
    assert re.search(r"^error: nothing was checked.*: \w", output, re.MULTILINE)
    assert "passed" not in output


@pytest.mark.parametrize("words", ["--device", "--device cpu", "--repeat 0", "all"])
def test_refuses_bad_usage(bundle, words):
    assert run(bundle / "check", *words.split(), status=2).startswith("usage: ")
