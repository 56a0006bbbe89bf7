"""`weft plan --svg`, read back with an XML parser."""

import itertools
import json
import re
import resource
import socket
import subprocess
import unicodedata
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

SVG = "{http://www.w3.org/2000/svg}"
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20}


def write_model(path, names=("a", "b", "c", "d")):
    """A layer for each name, which reads all the layers before it, and two values of each."""
    nodes, weights, earlier = [], [], ["x"]
    for index, name in enumerate(names):
        weights.append(numpy_helper.from_array(np.full((64, 64), index, np.float32), f"w{index}"))
        nodes += [
            helper.make_node("Sum", earlier, [f"sum{index}"], f"{name}/sum{index}"),
            helper.make_node("MatMul", [f"sum{index}", f"w{index}"], [name], f"{name}/mul{index}"),
            helper.make_node("Relu", [name], [f"relu{index}"], f"{name}/relu{index}"),
        ]
        earlier = [value for value in earlier if value != "x"] + [name, f"relu{index}"]
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [8, 64]) for n in ("x", earlier[-1])
    )
    graph = helper.make_graph(nodes, "dense", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    # Python's protobuf refuses bad UTF-8, which real files may hold all the same.
    path.write_bytes(model.SerializeToString().replace(b"BAD!", b"\xff\xc3(\x80"))
    parts = ("sum", "mul", "relu")
    return [path, *(f"--pin=*/{part}{i}={i}" for i in range(len(names)) for part in parts)]


def draw(weft, model, *flags):
    """The picture, and the plan that the same command prints."""
    picture = model[0].parent / "plan.svg"
    words = [weft, "plan", *model, "--svg", picture, "--json", *flags]
    plan = json.loads(subprocess.check_output(words, timeout=60))
    return ElementTree.parse(picture).getroot(), plan


def groups(root, kind):
    return [group for group in root.iter(f"{SVG}g") if kind in group.get("class").split()]


def lines(element):
    return ["".join(text.itertext()) for text in element.iter(f"{SVG}text")]


def bytes_in(line):
    number, unit = re.match(r"([\d.]+) (\w+)", line).groups()
    return float(number) * UNITS[unit]


def extent(text):
    """Left, top, right and bottom, in the widest of the fonts that the picture names."""
    styles = text.get("class").split()
    size = 15 if "heading" in styles else 11 if "name" in styles else 13
    letters = "".join(text.itertext())
    columns = sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in letters)
    width = columns * size * (0.603 if "name" in styles else 0.53)
    x, y = int(text.get("x")), int(text.get("y"))
    left = x - width if "right" in styles else x
    return left, y - 0.8 * size, left + width, y + 0.2 * size


def check_nothing_collides(root):
    texts = [(extent(text), "".join(text.itertext())) for text in root.iter(f"{SVG}text")]
    strokes = []
    for line in root.iter(f"{SVG}polyline"):
        points = [tuple(map(int, point.split(","))) for point in line.get("points").split()]
        for (x, y), (u, v) in itertools.pairwise(points):
            strokes.append(((min(x, u) - 2, min(y, v) - 2, max(x, u) + 2, max(y, v) + 2), "a line"))
    for (left, top, right, bottom), what in texts + strokes:
        assert left >= 0 and right <= int(root.get("width")), what
        assert top >= 0 and bottom <= int(root.get("height")), what
    pairs = itertools.chain(itertools.combinations(texts, 2), itertools.product(texts, strokes))
    for (a, first), (b, second) in pairs:
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], (first, second)


@pytest.mark.parametrize("stages", [1, 2, 8])
def test_shows_the_plans_numbers(weft, tmp_path, stages):
    model = write_model(tmp_path / "model.onnx", [f"layer{i}" for i in range(stages)])
    root, plan = draw(weft, model, f"--local={stages}")
    check_nothing_collides(root)

    total = sum(stage["cost"] for stage in plan["stages"])
    for card, stage in zip(groups(root, "stage"), plan["stages"], strict=True):
        shown = lines(card)
        assert shown[shown.index("cost") + 1] == f"{stage['cost'] / total:.0%}"
        assert bytes_in(shown[shown.index("weights") + 1]) == stage["weight_bytes"]

    arrows = groups(root, "edge")
    assert len(arrows) == stages * (stages - 1) // 2
    for arrow in arrows:
        ends, *values = arrow.find(f"{SVG}title").text.splitlines()
        pair = [int(number) for number in re.findall(r"\d+", ends)]
        edges = [edge for edge in plan["edges"] if [edge["from"], edge["to"]] == pair]
        assert {value.partition(": ")[2] for value in values} == {edge["value"] for edge in edges}
        assert bytes_in(lines(arrow)[0]) == sum(edge["bytes"] for edge in edges)
        assert lines(arrow)[1].endswith(" and 1 more")


@pytest.mark.parametrize("flags", [[], ["--transport=grpc,tcp"], ["--transport=tcp"]])
def test_expects_the_transport_that_a_run_uses(weft, tmp_path, flags):
    model = write_model(tmp_path / "model.onnx", ["a", "b"])
    np.save(tmp_path / "x.npy", np.ones((8, 64), np.float32))
    words = [weft, "run", *model, "--input", tmp_path / "x.npy", "--local=2", "--json", *flags]
    used = json.loads(subprocess.check_output(words, timeout=60))["edges"][0]["transport"]
    root, _ = draw(weft, model, "--local=2", *flags)
    assert lines(groups(root, "edge")[0])[0].endswith(f" by {used} (expected)")


def test_names_each_replicas_worker_and_dials_none(weft, tmp_path):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(4)]
    workers = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
    model = write_model(tmp_path / "model.onnx", ["a", "b"])
    root, _ = draw(weft, model, "--cluster", ",".join(workers), "--replicas=2")
    check_nothing_collides(root)
    tip = groups(root, "stage")[1].find(f"{SVG}title").text
    assert tip.startswith(f"Stage 1, on {workers[1]}, {workers[3]}\n")
    for listener in listeners:
        with listener, pytest.raises(BlockingIOError):
            listener.setblocking(False)
            listener.accept()


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("</text><b a='1'/>\"&amp;]]><!--", "</text><b a='1'/>\"&amp;]]><!--"),
        ("a\x01\x1b[2J\r\n\t", r"a\x01\x1b[2J\r\n\t"),
        ("BAD!", r"\xff\xc3(\x80"),
        ("\uffff\u202e", r"\xef\xbf\xbf\xe2\x80\xae"),
        ("größe 重み %s", "größe 重み %s"),
    ],
)
def test_names_stay_plain_text(weft, tmp_path, name, shown):
    root, _ = draw(weft, write_model(tmp_path / "<a&b>.onnx", [name, "b", "c"]), "--local=3")
    kinds = ["svg", "title", "style", "rect", "g", "text", "tspan", "polyline", "polygon", "circle"]
    assert {element.tag for element in root.iter()} == {SVG + kind for kind in kinds}
    assert root.find(f"{SVG}title").text.endswith("/<a&b>.onnx")
    assert lines(root).count(f"{shown} and 1 more") == 2
    assert f"first node: {shown}/sum0\n" in groups(root, "stage")[0].find(f"{SVG}title").text


@pytest.mark.parametrize("letter", ["W", "重", "\n"])
def test_long_names_are_cut_to_fit(weft, tmp_path, letter):
    model = write_model(tmp_path / f"{'m' * 200}.onnx", [f"{letter * 300}{i}" for i in range(4)])
    root, _ = draw(weft, model, "--local=48", "--replicas=12")
    check_nothing_collides(root)
    assert re.fullmatch(".+….+0 and 1 more", lines(groups(root, "edge")[0])[1])


def test_the_file_appears_whole_or_not_at_all(weft, tmp_path):
    words = [weft, "plan", *write_model(tmp_path / "model.onnx"), "--local=4", "--svg"]
    (tmp_path / "plan.svg").write_text("older")
    full = subprocess.run(
        [*words, tmp_path / "plan.svg"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        check=False,
        timeout=60,
    )
    assert (full.returncode, full.stdout) == (1, b"")
    assert b"cannot write" in full.stderr
    assert (tmp_path / "plan.svg").read_text() == "older"

    lost = subprocess.run(
        [*words, tmp_path / "no/plan.svg"], capture_output=True, check=False, timeout=60
    )
    assert (lost.returncode, lost.stdout) == (2, b"")
    assert b"does not exist" in lost.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "plan.svg"]
