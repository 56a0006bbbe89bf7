"""A model to split, and what NumPy says that it computes and learns."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

LAYERS, WIDTH, SAMPLES = 6, 128, 16
LAST_NODE = f"tanh{LAYERS - 1}"
_EPOCHS, _RATE = 3, 2.0

RUN = ["run", "model.onnx", "--input", "inputs.npz", "--output", "outputs.npz", "--json"]
# One batch holds every sample, so their order does not matter.
TRAIN = [
    *["train", "model.onnx", "--data", "data.npz", "--labels", "labels", "--loss", "mse"],
    *["--lr", str(_RATE), "--batch-size", str(SAMPLES)],
]
TRAIN_AND_SAVE = [*TRAIN, "--epochs", str(_EPOCHS), "--output", "trained.onnx", "--json"]

_random = np.random.default_rng(0)
_WEIGHTS = (_random.normal(size=(LAYERS, WIDTH, WIDTH)) / np.sqrt(WIDTH)).astype(np.float32)
_X, _LABELS = _random.normal(size=(2, SAMPLES, WIDTH)).astype(np.float32)


def write(folder: Path) -> None:
    """Writes the files that the commands above read."""
    values = ["x", *(f"hidden{i}" for i in range(1, LAYERS)), "y"]
    nodes = []
    for i in range(LAYERS):
        nodes += [
            helper.make_node("MatMul", [values[i], f"w{i}"], [f"product{i}"], f"matmul{i}"),
            helper.make_node("Tanh", [f"product{i}"], [values[i + 1]], f"tanh{i}"),
        ]
    x, y = (helper.make_tensor_value_info(v, onnx.TensorProto.FLOAT, ["n", WIDTH]) for v in "xy")
    weights = [numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(_WEIGHTS)]
    graph = helper.make_graph(nodes, "perceptron", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=_X)
    np.savez(folder / "data.npz", x=_X, labels=_LABELS)


def _activations(weights: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    values = [_X.astype(np.float64)]
    for weight in weights:
        values.append(np.tanh(values[-1] @ weight))
    return values


def check_run(folder: Path, printed: str, stages: int) -> dict[str, Any]:
    """Checks that RUN gave the right output, with work on each stage. Returns its report."""
    expected = _activations(_WEIGHTS.astype(np.float64))[-1]
    np.testing.assert_allclose(np.load(folder / "outputs.npz")["y"], expected, atol=1e-5)

    # This fails too if more than one rank printed.
    report: dict[str, Any] = json.loads(printed)
    workers = report["workers"]
    assert [worker["stage"] for worker in workers] == list(range(stages))
    assert len({worker["address"] for worker in workers}) == stages
    assert all(worker["nodes"] > 0 and worker["weight_bytes"] > 0 for worker in workers)
    crossings = [(edge["from"], edge["to"], edge["bytes"]) for edge in report["edges"]]
    assert sorted(crossings) == [(stage, stage + 1, _X.nbytes) for stage in range(stages - 1)]
    return report


def check_training(folder: Path, printed: str) -> None:
    """Checks that TRAIN_AND_SAVE gave the losses and weights of plain gradient descent."""
    weights, losses = _WEIGHTS.astype(np.float64), []
    for _ in range(_EPOCHS):
        values = _activations(weights)
        error = values[-1] - _LABELS
        losses.append(np.mean(error**2))
        gradient = 2 * error / error.size
        for i in reversed(range(LAYERS)):
            local = gradient * (1 - values[i + 1] ** 2)
            gradient = local @ weights[i].T
            weights[i] -= _RATE * values[i].T @ local

    epochs = json.loads(printed)["epochs"]
    np.testing.assert_allclose([epoch["loss"] for epoch in epochs], losses, rtol=1e-4)
    trained = {w.name: w for w in onnx.load(folder / "trained.onnx").graph.initializer}
    for i, expected in enumerate(weights):
        np.testing.assert_allclose(numpy_helper.to_array(trained[f"w{i}"]), expected, atol=1e-5)
