"""What `weft plan --trainable` makes of the files that PyTorch's exporters really write."""

import json
import math
import subprocess

import pytest


@pytest.fixture(scope="module")
def folder(written_by):
    return written_by("tools/weft/acceptance/export_modules.py")


def report_on(weft, path):
    words = [weft, "plan", path, "--trainable", "--json"]
    return json.loads(subprocess.check_output(words, timeout=60))


@pytest.mark.parametrize("way", ["plain", "folded"])
@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
@pytest.mark.parametrize("kind", ["mlp", "resnet", "bert", "gpt2", "llama"])
def test_the_modules_parameters_train_and_nothing_else(weft, folder, kind, exporter, way):
    report = report_on(weft, folder / f"{kind}-{exporter}-{way}.onnx")
    trained = {
        item["name"]: math.prod(item["shape"])
        for item in report["initializers"]
        if item["trainable"]
    }
    expected = json.loads((folder / f"{kind}.json").read_text())
    untied = []
    if way == "plain":
        # A tied weight may go under either of its names.
        assert [item for item in expected if not trained.keys() & item["names"]] == []
    else:
        # Folding renames weights, makes a BatchNorm into a Conv's bias, and unties a head.
        untied = [item for item in expected if len(item["names"]) > 1]
        expected = [item for item in expected if "normalization.weight" not in item["names"][0]]
    assert sorted(trained.values()) == sorted(item["size"] for item in expected + untied)
    assert ["untied" in warning for warning in report["warnings"]] == [True] * len(untied)


@pytest.mark.parametrize("name", ["resnet-legacy", "gpt2-legacy", "gpt2-dynamo"])
def test_warns_of_the_equal_parameters_of_a_new_module(weft, folder, name):
    report = report_on(weft, folder / f"{name}-new.onnx")
    merged = [warning.split('"')[1] for warning in report["warnings"] if "merged" in warning]
    assert {name.rpartition(".")[2] for name in merged} == {"weight", "bias"}
