"""Runs the test cases that ship in the `onnx` package, apart from pytest, to survive a crash."""

import importlib
import multiprocessing
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

# Before `onnx`: see "Building and testing" in docs/python.md.
import tensorweft as tw
import tensorweft.backend

# isort: split
import numpy.typing as npt
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

Tensors = list[npt.NDArray[Any]]

# For one case, on a busy machine.
PATIENCE = 120


@dataclass(frozen=True)
class Outcome:
    kind: str
    """ "passed", "refused" (at load), "failed" (in a step), "wrong" or "crashed"."""
    message: str = ""


def load(kind: str) -> dict[str, TestCase]:
    """The cases of a kind such as "node", by name."""
    return {case.name: case for case in sorted(load_model_tests(kind=kind), key=lambda c: c.name)}


def folder_of(case: TestCase) -> Path:
    assert case.model_dir is not None
    return Path(case.model_dir)


def model_of(case: TestCase) -> onnx.ModelProto:
    return onnx.load(folder_of(case) / "model.onnx")


def unsupported_types(graph: onnx.GraphProto) -> set[str]:
    """Those among the graph's inputs and outputs, such as "string" and "sequence"."""
    found = set()
    for value in [*graph.input, *graph.output]:
        element = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
        if not value.type.HasField("tensor_type"):
            found.add(value.type.WhichOneof("value").removesuffix("_type"))
        elif re.fullmatch(r"string|float[48]e\w+|u?int[24]", element):
            found.add(element)
    return found


def tensors(folder: Path, stem: str) -> Tensors:
    count = len(list(folder.glob(f"{stem}_*.pb")))
    protos = (onnx.load_tensor(folder / f"{stem}_{i}.pb") for i in range(count))
    return [onnx.numpy_helper.to_array(proto) for proto in protos]


def data_sets(case: TestCase) -> list[tuple[Tensors, Tensors]]:
    folders = sorted(folder_of(case).glob("test_data_set_*"))
    assert folders
    return [(tensors(folder, "input"), tensors(folder, "output")) for folder in folders]


def run_case(case: TestCase) -> Outcome:
    try:
        prepared = tw.backend.prepare(model_of(case))
    except tw.Error as error:
        return Outcome("refused", str(error))
    for inputs, expected in data_sets(case):
        try:
            Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)
        except tw.Error as error:
            return Outcome("failed", str(error))
        except AssertionError as error:
            return Outcome("wrong", " ".join(str(error).split())[:400])
    return Outcome("passed")


def _serve(module: str, name: str, items: Sequence[object], pipe: Connection) -> None:
    function = getattr(importlib.import_module(module), name)
    for item in items:
        pipe.send(function(item))


def run_apart(function: Callable[..., Outcome], items: Sequence[object]) -> list[Outcome]:
    """Maps `function` over `items` in a child process, and in a new one after each crash."""
    context = multiprocessing.get_context("spawn")
    module = function.__module__.rpartition(".")[2]  # pytest's name for it may not be importable.
    outcomes: list[Outcome] = []
    while len(outcomes) < len(items):
        ours, theirs = context.Pipe(duplex=False)
        rest = items[len(outcomes) :]
        child = context.Process(target=_serve, args=(module, function.__name__, rest, theirs))
        child.start()
        theirs.close()
        try:
            while len(outcomes) < len(items):
                if not ours.poll(PATIENCE):
                    outcomes.append(Outcome("crashed", f"no answer in {PATIENCE} s"))
                    break
                outcomes.append(ours.recv())
        except EOFError:
            child.join()
            assert child.exitcode != 1, f"{function.__name__} raised on {items[len(outcomes)]}"
            outcomes.append(Outcome("crashed", f"its process exited with {child.exitcode}"))
        finally:
            child.kill()
            child.join()
    return outcomes


if __name__ == "__main__":
    # Prints the outcomes of the node cases whose names hold any of the arguments.
    chosen = [c for name, c in load("node").items() if any(part in name for part in sys.argv[1:])]
    for case, outcome in zip(chosen, run_apart(run_case, chosen), strict=True):
        print(case.name, outcome.kind, outcome.message)
