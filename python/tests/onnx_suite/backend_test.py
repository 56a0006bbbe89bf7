import os
import subprocess
import sys
import unittest

import cases
import numpy as np
import onnx
import onnx.backend.test
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import tensorweft as tw
from tensorweft import backend

X = np.array([1, -2], np.float32)


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)


def test_the_package_does_not_need_onnx():
    code = "import sys; sys.modules['onnx'] = None; import tensorweft"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"x": X}])
def test_takes_inputs_in_any_form_and_names_its_outputs(inputs):
    model = parse("g (float[2] x) => (y, z) <float[2] w = {1, 1}> { y = Add(x, w) z = Abs(x) }")
    outputs = backend.run_model(model, inputs)
    assert_array_equal(outputs[0], [2, -1])
    assert_array_equal(outputs["z"], [1, 2])


def test_counts_the_inputs():
    with pytest.raises(tw.InvalidArgumentError, match=r"got 2 inputs.*'x'"):
        backend.prepare(parse("g (float[2] x) => (x) {}")).run([X, X])


def test_runs_on_a_cluster():
    with tw.Cluster.in_process(2, threads=1) as cluster:
        model = parse("g (float[2] x) => (z) { [a] y = Neg(x) [b] z = Relu(y) }")
        prepared = backend.prepare(model, cluster=cluster, pins={"a": 0, "b": 1})
        assert_array_equal(prepared.run(X)[0], [0, 2])
    with pytest.raises(tw.Error):
        prepared.run(X)


def test_runs_a_node_at_any_opset():
    make = onnx.helper.make_node
    clip = make("Clip", ["x", "", "high"], ["y"])
    assert_array_equal(backend.run_node(clip, [X, np.float32(0)])[0], [0, -2])
    old_clip = make("Clip", ["x"], ["y"], min=0.0)
    assert_array_equal(backend.run_node(old_clip, [X], opset_version=6)[0], [1, 0])
    assert_array_equal(backend.run_node(make("Mul", ["x", "x"], ["y"]), [X, X])[0], [1, 4])


def test_says_what_it_supports():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:99")
    assert backend.is_compatible(parse("g (float x) => (y) { y = Neg(x) }"))
    assert not backend.is_compatible(parse("g (float x) => (y) { y = com.acme.Thing(x) }"))


def test_another_vendor_operator_is_refused_with_advice():
    with pytest.raises(tw.Error, match=r"com\.microsoft\.Attention.*use the unoptimised export"):
        backend.prepare(parse("g (float x) => (y) { y = com.microsoft.Attention(x, x) }"))


def test_suits_onnxs_own_runner():
    runner = onnx.backend.test.BackendTest(backend, __name__)
    result = unittest.TestResult()
    runner.test_cases["OnnxBackendNodeModelTest"]("test_add_cpu").run(result)
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (1, [], [], [])


def test_models_of_old_opsets_pass_or_are_refused():
    old = cases.load("pytorch-converted") | cases.load("pytorch-operator")
    outcomes = dict(zip(old, cases.run_apart(cases.run_case, list(old.values())), strict=True))
    for name, outcome in outcomes.items():
        assert outcome.kind == "passed" or "from opset 6" in outcome.message, (name, outcome)
    assert sum(outcome.kind == "passed" for outcome in outcomes.values()) >= 100


def abort_on_two(number):
    if number == 2:
        os._exit(9)
    return cases.Outcome("passed")


def test_the_harness_survives_a_crash():
    outcomes = cases.run_apart(abort_on_two, [1, 2, 3])
    assert [outcome.kind for outcome in outcomes] == ["passed", "crashed", "passed"]
