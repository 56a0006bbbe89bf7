"""Finds the boundaries between a decoder's layers, whatever its exporter named the nodes."""

import itertools
import re
from pathlib import Path

import onnx

_SUMS = ("Add", "SkipSimplifiedLayerNormalization")


def cuts(model: Path) -> list[dict[str, int]]:
    """For each boundary, the pins that put a cut there.

    They name only the sum that ends one layer, and its readers. The caches are left to the planner.
    """
    graph = onnx.load(model, load_external_data=False).graph
    producers = {output: index for index, node in enumerate(graph.node) for output in node.output}
    caches = [value.name for value in graph.output if re.fullmatch(r".*\d\.key", value.name)]

    def sources(value: str) -> set[int]:
        """The nodes whose elements go into the value."""
        found: set[int] = set()
        pending = [value]
        while pending:
            index = producers.get(pending.pop())
            if index is not None and index not in found and graph.node[index].op_type != "Shape":
                found.add(index)
                pending += graph.node[index].input
        return found

    pins = []
    for earlier, key in itertools.pairwise(caches):
        shared = sources(key) & sources(key.removesuffix("key") + "value")
        # The last sum of two values that both follow from the layer before.
        end = next(
            node
            for node in (graph.node[index] for index in sorted(shared, reverse=True))
            if node.op_type in _SUMS
            and all(producers[earlier] in sources(x) for x in node.input[:2])
        )
        results = set(end.output) - {""}
        readers = [n for n in graph.node if results & set(n.input) and n.op_type != "Shape"]
        pins.append({end.name: 0} | {node.name: 1 for node in readers})
    return pins
