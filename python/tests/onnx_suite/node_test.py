"""The node cases that ship in the `onnx` package pass, or are refused at load for a known cause."""

import re

import cases
import numpy as np
import pytest

import tensorweft.backend

CASES = cases.load("node")

# Besides cases.unsupported_types, the causes for which a case may be refused. Any other must pass.
UNSUPPORTED_OPERATORS = {
    *("Adagrad", "Adam", "Momentum"),
    *("ArrayFeatureExtractor", "Binarizer", "LabelEncoder", "TreeEnsemble"),
    *("DeformConv", "ImageDecoder", "TfIdfVectorizer"),
    *("OptionalGetElement", "OptionalHasElement"),
    *("SequenceConstruct", "SequenceInsert", "SplitToSequence"),
    *("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"),
}
# Operators of which only some forms are refused, with the cases that have those forms.
UNSUPPORTED_FORMS = {
    "Attention": r".*_qk_matmul_(bias.*|softcap)",  # ONNX 1.22 swapped their two modes.
    "Scan": r"test_scan_sum",  # Opset 8.
}

# Their expected values are one draw of NumPy's generator, which ONNX does not prescribe.
RANDOM_DRAWS = r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?"


def saturated_product(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    product = (a.astype(float) - a_zero) @ (b.astype(float) - b_zero) * a_scale * b_scale / scale
    return np.clip(np.rint(product) + zero, -128, 127).astype(np.int8)


def exact_inverse_dft(x, axis=1):
    y = np.fft.ifft(x.astype(float) @ [1, 1j], axis=int(axis))
    return np.stack([y.real, y.imag], axis=-1).astype(np.float32)


# Cases whose expected values are themselves wrong, and what the specification gives instead.
FAULTY_CASES = {
    # They wrap round where the operator saturates.
    **{
        f"test_qlinearmatmul_{rank}D_int8_float{bits}": saturated_product
        for rank in (2, 3)
        for bits in (16, 32)
    },
    # They hold one FFT's rounding errors, at twice the tolerance, where the result is 0.
    "test_dft_inverse": exact_inverse_dft,
    "test_dft_inverse_opset19": exact_inverse_dft,
}


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def causes_of(name):
    """Maps each cause that the case has to a pattern for an error that names it."""
    graph = cases.model_of(CASES[name]).graph
    causes = {kind: rf"\b{kind}s?\b" for kind in cases.unsupported_types(graph)}
    for op in {node.op_type for node in nodes_of(graph)}:
        if op in UNSUPPORTED_OPERATORS or re.fullmatch(UNSUPPORTED_FORMS.get(op, ""), name):
            causes[op] = rf"\b{op}\b"
    return causes


@pytest.fixture(scope="module")
def outcomes():
    return dict(zip(CASES, cases.run_apart(cases.run_case, list(CASES.values())), strict=True))


@pytest.mark.parametrize("name", [name for name in CASES if name not in FAULTY_CASES])
def test_case(name, outcomes):
    outcome = outcomes[name]
    if causes := causes_of(name):
        assert outcome.kind == "refused", f"{outcome}; is {list(causes)} supported now?"
        assert re.search("|".join(causes.values()), outcome.message)
    elif re.fullmatch(RANDOM_DRAWS, name):
        assert outcome.kind in ("passed", "wrong"), outcome
        pytest.skip("its expected value is one random draw")
    else:
        assert outcome.kind == "passed", outcome


@pytest.mark.parametrize("name", FAULTY_CASES)
def test_a_faulty_case_gives_what_the_specification_says(name):
    case = CASES[name]
    [(inputs, [shipped])] = cases.data_sets(case)
    right = FAULTY_CASES[name](*inputs)
    assert not np.allclose(right, shipped, case.rtol, case.atol), "the case is no longer faulty"
    [actual] = tensorweft.backend.run_model(cases.model_of(case), inputs)
    np.testing.assert_allclose(actual, right, case.rtol, case.atol, strict=True)


def test_enough_cases_pass(outcomes):
    fixed = [name for name in CASES if not re.fullmatch(RANDOM_DRAWS, name)]
    assert sum(outcomes[name].kind == "passed" for name in fixed) >= 1200


def test_every_listed_operator_is_a_cause():
    causes = {cause for name in CASES for cause in causes_of(name)}
    assert UNSUPPORTED_OPERATORS | set(UNSUPPORTED_FORMS) <= causes
