"""If, Loop and Scan, against ONNX Runtime and NumPy."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorweft as tw

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def parse(text, **weights):
    header = '<ir_version: 10, opset_import: ["": 21, "local": 1, "tensorweft": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def load(model, *args, **options):
    return tw.Session(model.SerializeToString(), *args, **options)


def check(model, *all_feeds, sessions=None):
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    for session in sessions or [load(model), load(model, optimize=False)]:
        for feeds in all_feeds:
            arrays = {name: np.asarray(value) for name, value in feeds.items()}
            outputs = zip(session.run(None, arrays), reference.run(None, arrays), strict=True)
            for actual, expected in outputs:
                assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


def test_branches_capture_values_and_may_differ_in_shape():
    model = parse("""g (bool c, float[n] x) => (float[?] y, float[n] z) {
        y, z = If(c) <
            then_branch = t () => (float[?] y1, float[n] z1) {
                y1 = Concat<axis = 0>(late, x)
                z1 = Neg(x) },
            else_branch = e () => (float[?] y1, float[n] z1) <float two = {2}> {
                y1 = Mul(x, two)
                z1 = Identity(late) }>
        late = Relu(x) }""")
    check(model, {"c": True, "x": floats(3)}, {"c": False, "x": floats(5)})


def test_two_ifs_on_the_same_inputs_stay_apart():
    branch = "b () => (float[2] r) {{ r = {}(x) }}".format
    model = parse(f"""g (bool c, float[2] x) => (float[2] y) {{
        a = If(c) <then_branch = {branch("Neg")}, else_branch = {branch("Abs")}>
        b = If(c) <then_branch = {branch("Exp")}, else_branch = {branch("Sin")}>
        y = Sub(a, b) }}""")
    check(model, {"c": True, "x": floats(2)}, {"c": False, "x": floats(2)})


def test_a_branch_that_fixed_shapes_rule_out_may_be_invalid():
    model = parse("""g (float[2,3] x) => (y) <int64[1] one = {1}> {
        size = Shape<start = 1>(x)
        c = Equal(size, one)
        y = If(c) <then_branch = t () => (r) { r = Squeeze(x, one) },
                   else_branch = e () => (r) { r = Neg(x) }> }""")
    session = load(model)
    assert session.get_outputs()[0].shape == [2, 3]
    x = floats(2, 3)
    assert_array_equal(session.run(None, {"x": x})[0], -x)


GROWING = """g (int64 n, bool go, float[1,4] x, float limit) => (float[?,4] all, float[?,2] rows) {
    all, rows = Loop(n, go, x) <body = b (int64 i, bool c, float[?,4] seen)
            => (bool more, float[?,4] longer, float[2] row) {
        f = Cast<to = 1>(i)
        next = Mul(x, f)
        longer = Concat<axis = 0>(seen, next)
        pair = Constant<value = float[2] {1, 2}>()
        row = Mul(pair, f)
        more = Less(f, limit) }> }"""


@pytest.mark.parametrize(
    ("n", "go", "limit"), [(5, True, 99), (99, True, 2), (0, True, 9), (5, False, 9), (-3, True, 9)]
)
def test_a_loop_ends_by_count_or_condition_and_its_values_may_grow(n, go, limit):
    check(parse(GROWING), {"n": n, "go": go, "x": floats(1, 4), "limit": np.float32(limit)})


def test_a_loop_does_not_overwrite_what_others_read():
    model = parse("""g (int64 n, float[64] x) => (float[64] y, float[64] b, float[?,64] steps) {
        start = Neg(x)
        a, b, steps = Loop(n, , start, start) <body = l (int64 i, bool c, float[64] p, float[64] q)
                => (bool c2, float[64] p2, float[64] q2, float[64] step) {
            c2 = Identity(c)
            p2 = Add(q, start)
            q2 = Identity(p)
            step = Tanh(p2) }>
        y = Sub(a, start) }""")
    check(model, {"n": 7, "x": floats(64)})


def test_bodies_nest_and_reach_the_outermost_values():
    model = parse(
        """g (int64 n, float[3,32] x) => (float[3,32] y) <int64 two = {2}, int64 zero = {0}> {
        y = Loop(n, , x) <body = outer (int64 i, bool c, float[3,32] h)
                => (bool c2, float[3,32] h2) {
            c2 = Identity(c)
            parity = Mod(i, two)
            even = Equal(parity, zero)
            h2 = If(even) <
                then_branch = t () => (float[3,32] r) {
                    r = Loop(two, , h) <body = inner (int64 j, bool d, float[3,32] k)
                            => (bool d2, float[3,32] k2) {
                        d2 = Identity(d)
                        product = MatMul(k, w)
                        k2 = Tanh(product) }> },
                else_branch = e () => (float[3,32] r) { r = local.Flip(h, even) }> }> }
        <domain: "local", opset_import: ["": 21]>
        Flip (a, c) => (b) {
            b = If(c) <then_branch = t () => (float[3,32] s) { s = Abs(a) },
                       else_branch = e () => (float[3,32] s) { s = Neg(a) }> }""",
        w=floats(32, 32) / 8,
    )
    check(model, {"n": 4, "x": floats(3, 32)})


def scan(attributes=""):
    return parse(f"""g (float[2,3] s, float[?,?,?] x) => (float[2,3] total, float[?,?,?] sums) {{
        total, sums = Scan(s, x) <num_scan_inputs = 1, {attributes}
            body = b (float[2,3] t, float[2,3] slice) => (float[2,3] t2, float[2,3] out) {{
                t2 = Add(t, slice)
                out = Mul(t2, s) }}> }}""")


@pytest.mark.parametrize("input_axis", [0, 1, -1])
@pytest.mark.parametrize("output_axis", [0, 1, -1])
@pytest.mark.parametrize(("backwards", "prepend"), [(0, 1), (1, 0)])
def test_scans_any_axis_in_either_direction(input_axis, output_axis, backwards, prepend):
    model = scan(
        f"scan_input_axes = [{input_axis}], scan_output_axes = [{output_axis}],"
        f"scan_input_directions = [{backwards}], scan_output_directions = [{prepend}],"
    )
    check(model, {"s": floats(2, 3), "x": np.moveaxis(floats(5, 2, 3), 0, input_axis).copy()})


def test_a_scan_of_nothing_returns_its_state():
    s = floats(2, 3)
    total, sums = load(scan("scan_output_axes = [1],")).run(None, {"s": s, "x": floats(0, 2, 3)})
    assert_array_equal(total, s)
    assert sums.shape == (2, 0, 3)


def test_large_weights_of_bodies_reach_their_worker(cluster, tmp_path):
    model = parse(
        """g (bool c, float[n,64] x) => (float[n,64] y) {
        [first] h = MatMul(x, shared)
        [choice] k = If(c) <
            then_branch = t () => (float[n,64] r) { p = MatMul(h, shared) r = MatMul(p, own) },
            else_branch = e () => (float[n,64] r) { p = MatMul(x, shared) r = Relu(p) }>
        [last] y = Add(k, h) }""",
        shared=floats(64, 64) / 8,
    )
    own = onnx.numpy_helper.from_array(floats(64, 64) / 8, "own")
    model.graph.node[1].attribute[0].g.initializer.append(own)
    onnx.save(model, tmp_path / "model.onnx")
    pins = {"first": 0, "choice": 1, "last": 0}
    sessions = [
        load(model, cluster, pins=pins),
        tw.Session(tmp_path / "model.onnx", cluster, pins=pins),
    ]
    x = floats(5, 64)
    check(model, {"c": True, "x": x}, {"c": False, "x": x}, sessions=sessions)


def test_a_deadline_ends_an_endless_loop(cluster):
    model = parse("""g (bool go, float x) => (y) {
        y = Loop(, go, x) <body = b (int64 i, bool c, float v) => (c, v) {}> }""")
    session = load(model, cluster)
    for _ in range(3):  # More often than there are threads to lose.
        with pytest.raises(tw.Error, match="did not end within"):
            session.run(None, {"go": True, "x": 1.0}, timeout=0.05)
    assert session.run(None, {"go": False, "x": 1.0}) == [1]


def test_loading_never_runs_a_loop():
    load(
        parse("""g () => (y) <float x = {1}> {
        y = Loop(, , x) <body = b (int64 i, bool c, float v) => (c, v) {}> }""")
    )


def test_what_a_loop_stacks_counts_against_the_memory_limit():
    model = parse("""g (bool go, float[1024] x) => (y) {
        y = Loop(, go) <body = b (int64 i, bool c) => (c, x) {}> }""")
    with tw.Cluster.in_process(1, threads=1, memory_limit=8 << 20) as cluster:
        session = load(model, cluster)
        with pytest.raises(tw.Error, match="out of memory"):
            session.run(None, {"go": True, "x": floats(1024)})


def test_an_error_names_the_inner_node_and_the_iteration():
    model = parse("""g (int64 n, float[3] x) => (y) {
        [each] y = Loop(n) <body = b (int64 i, bool c) => (c, e) { [pick] e = Gather(x, i) }> }""")
    session = load(model)
    with pytest.raises(tw.Error, match=r'"each" \(Loop\): iteration 3: node "pick" \(Gather\)'):
        session.run(None, {"n": 4, "x": floats(3)})
    assert session.run(None, {"n": 3, "x": floats(3)})[0].shape == (3,)


def test_slices_that_change_shape_are_an_error():
    model = parse("""g (int64 n) => (y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop(n) <body = b (int64 i, bool c) => (c, e) { e = Range(zero, i, one) }> }""")
    with pytest.raises(tw.Error, match=r"iteration 1.*int64 \[1\].*cannot be stacked"):
        load(model).run(None, {"n": 2})


BRANCH = "b () => (r) { r = Neg(x) }"


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (f"y = If(c) <then_branch = {BRANCH}>", '"else_branch" is missing'),
        (f"y = If(x) <then_branch = {BRANCH}, else_branch = {BRANCH}>", "must be one bool"),
        (f"y, z = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}>", "must have 0 and 2"),
        (f"y = If(c) <then_branch = {BRANCH}, else_branch = e () => (c) {{}}>", "in one branch"),
        (f"y = If(c) <then_branch = {BRANCH}, else_branch = e () => (ghost) {{}}>", '"ghost"'),
        (f"y = If(c) <then_branch = {BRANCH}, else_branch = e () => (y) {{}}>", "before it is"),
        ("y = Loop(, c, x) <body = b (i, d) => (d, x) {}>", "has 2 inputs, but must have 3"),
        ("y = Loop(, c, x) <body = b (i, d, v) => (d, i) {}>", "starts as float32"),
        ("y = Loop(, c) <body = b (i, d) => (d, r) { r = local.Odd(x) }>", "local.Odd"),
        ("y = Loop(, c) <body = b (i, d) => (d, r) { r = tensorweft.AllReduce(x) }>", "collective"),
        ("y = Scan(x) <num_scan_inputs = 2, body = b (v) => (v) {}>", "num_scan_inputs is 2"),
        (
            "y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1], body = b (v) => (v) {}>",
            "cannot scan axis 1",
        ),
    ],
)
def test_refuses_a_malformed_node_at_load(node, message):
    with pytest.raises(tw.InvalidArgumentError, match=message):
        load(parse(f"g (bool c, float[2] x) => (y) {{ {node} }}"))


def test_bodies_nest_sixteen_deep():
    def nested(depth):
        node = "r = Neg(x)"
        for _ in range(depth):
            node = f"r = If(c) <then_branch = t () => (r) {{ {node} }}, else_branch = {BRANCH}>"
        return load(parse(f"g (bool c, float x) => (r) {{ {node} }}"))

    assert nested(16).run(None, {"c": True, "x": 2.0}) == [-2]
    with pytest.raises(tw.InvalidArgumentError, match="at most 16 deep"):
        nested(17)
