"""Spoilt node cases load and run, or fail with an error. None crashes or hangs."""

import contextlib
import os
import random

import cases
import numpy as np
import onnx
import onnx.parser
import pytest

import tensorweft as tw
import tensorweft.backend

CASES = cases.load("node")
# Raise it for a longer search.
ROUNDS = int(os.environ.get("WEFT_MUTATION_ROUNDS", "2"))
NUMBERS = [0, 1, -1, 2, 3, -2, 7, -9, 33, 2**31 - 1, -(2**31), 2**62, 2**63 - 1, -(2**63)]

# What the node cases lack: vendors' operators, and bodies that capture values.
MS = "com.microsoft"
EXTRA = {
    "blocks": f"""(float[2,16] x, uint8[3,1,8] w, float[3] s) => (y) {{
        y = {MS}.MatMulNBits<K = 16, N = 3, bits = 4, block_size = 16>(x, w, s) }}""",
    "dynamic": f"""(float[2,4] x, int8[4,3] w, float[3] s, int8[3] z, float[3] b) => (y) {{
        y = {MS}.DynamicQuantizeMatMul(x, w, s, z, b) }}""",
    "fused": f"""(float[3,2,4] a, float[3,2,4] b) => (y) {{
        y = {MS}.FusedMatMul<transA = 1, transB = 0, transBatchA = 1, transBatchB = 1>(a, b) }}""",
    "gelu": f"""(float[2,4] x, float[4] b) => (y) {{
        h = {MS}.FastGelu(x, b)  y = {MS}.QuickGelu(h) }}""",
    "skip": f"""(float[2,3,4] x, float[2,3,4] k, float[4] g, float[4] b) => (y, sum) {{
        h, , , sum = {MS}.SkipLayerNormalization(x, k, g, b, b)
        y = {MS}.SkipSimplifiedLayerNormalization(h, k, g) }}""",
    "simplified": """(float[2,4] x, float[4] g) => (y) {
        y = SimplifiedLayerNormalization<axis = -1>(x, g) }""",
    "bodies": """(bool c, int64 n, float[2,3] x, float[3] s) => (y, all) {
        y, all = Loop(n, c, s) <body = b (i, go, v) => (go, w, sums) {
            w, sums = Scan(v, x) <num_scan_inputs = 1, scan_output_axes = [1],
                body = b (t, row) => (u, u) {
                    u = If(c) <then_branch = b () => (r) { r = Add(t, row) },
                               else_branch = b () => (s) {}> }> }> }""",
}


def original(name):
    """A model, and an array for each of its inputs."""
    if name in CASES:
        return cases.model_of(CASES[name]), cases.data_sets(CASES[name])[0][0]
    header = f'<ir_version: 10, opset_import: ["": 21, "{MS}": 1]> g '
    model = onnx.parser.parse_model(header + EXTRA[name])
    types = [value.type.tensor_type for value in model.graph.input]
    to_numpy = onnx.helper.tensor_dtype_to_np_dtype
    return model, [
        np.ones([d.dim_value for d in t.shape.dim], to_numpy(t.elem_type)) for t in types
    ]


def spoil_attribute(choose, node):
    attribute = choose.choice(node.attribute)
    if attribute.g.node:
        spoil_node(choose, choose.choice(attribute.g.node))
    elif attribute.ints and choose.random() < 0.6:
        attribute.ints[choose.randrange(len(attribute.ints))] = choose.choice(NUMBERS)
    elif attribute.ints:
        attribute.ints[:] = (list(attribute.ints) * 2)[: choose.randrange(len(attribute.ints) + 2)]
    elif attribute.type == attribute.INT:
        attribute.i = choose.choice(NUMBERS)
    elif attribute.s:
        text = bytearray(attribute.s)
        text[choose.randrange(len(text))] = choose.choice(b",.->iA ")
        attribute.s = bytes(text)
    else:
        node.attribute.remove(attribute)


def add_attribute(choose, node):
    declared = onnx.defs.get_schema(node.op_type, domain=node.domain).attributes
    absent = sorted(declared.keys() - {attribute.name for attribute in node.attribute})
    for name in choose.sample(absent, min(len(absent), 1)):
        kind = int(declared[name].type)
        attribute = node.attribute.add(name=name, type=kind, i=choose.choice(NUMBERS))
        attribute.ints[:] = choose.choices(NUMBERS[: choose.choice([4, 99])], k=choose.randrange(6))


def spoil_node(choose, node):
    if onnx.defs.has(node.op_type, node.domain) and choose.random() < 0.3:
        add_attribute(choose, node)
        return
    if node.attribute and choose.random() < 0.7:
        spoil_attribute(choose, node)
        return
    names = choose.choice([node.input, node.output])
    if names:
        index = choose.randrange(len(names))
        names[index : index + 1] = choose.choice([[], [""], [choose.choice(names)] * 2])


def spoil_array(choose, array):
    if array.size and choose.random() < 0.4:
        spoilt = array.copy()
        number = choose.choice(NUMBERS + ([np.nan, np.inf] if array.dtype.kind == "f" else []))
        with np.errstate(all="ignore"):
            spoilt.flat[choose.randrange(array.size)] = np.array(number).astype(array.dtype)
        return spoilt
    shape = list(array.shape)
    index = choose.randint(0, len(shape))
    shape[index : index + choose.choice([0, 1, 1, 9])] = choose.choice([[], [0], [1], [2], [5]])
    return np.resize(array, shape)


def spoil(name, seed):
    """A model and its feeds. Each input is a constant, is declared, or is of an unknown shape."""
    choose = random.Random(f"{name} {seed}")
    model, arrays = original(name)
    graph = model.graph
    if arrays and choose.random() < 0.5:
        index = choose.randrange(len(arrays))
        arrays[index] = spoil_array(choose, arrays[index])
    else:
        spoil_node(choose, choose.choice(graph.node))
    if choose.random() < 0.15:
        model.opset_import[0].version = choose.randint(1, 27)
    feeds = {}
    constant_share, declared = choose.choice([(0, False), (0, True), (0.7, True)])
    for value, array in zip(graph.input, arrays, strict=True):
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(element, array.shape if declared else None)
        )
        if choose.random() < constant_share:
            graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        else:
            feeds[value.name] = array
    return model, feeds


def run_spoilt(item):
    model, feeds = spoil(*item)
    with tw.Cluster.in_process(threads=1, memory_limit=64 << 20) as cluster:
        try:
            session = tw.Session(model.SerializeToString(), cluster)
        except tw.Error:
            return cases.Outcome("refused")
        with contextlib.suppress(tw.Error):
            session.run(None, feeds, timeout=1)  # A Loop may now be endless.
            return cases.Outcome("passed")
    return cases.Outcome("failed")


@pytest.mark.parametrize("name", EXTRA)
def test_an_extra_case_runs_until_it_is_spoilt(name):
    model, arrays = original(name)
    assert all(np.isfinite(y).all() for y in tw.backend.run_model(model, arrays))


def test_no_spoilt_case_crashes():
    names = [
        name
        for name, case in CASES.items()
        if "_expanded" not in name and not cases.unsupported_types(cases.model_of(case).graph)
    ]
    items = [(name, seed) for name in names for seed in range(ROUNDS)]
    items += [(name, seed) for name in EXTRA for seed in range(30 * ROUNDS)]
    outcomes = dict(zip(items, cases.run_apart(run_spoilt, items), strict=True))
    assert [(item, o.message) for item, o in outcomes.items() if o.kind == "crashed"] == []
    assert {outcome.kind for outcome in outcomes.values()} == {"passed", "refused", "failed"}
