"""Writes the digits data set and an untrained classifier, for `weft train`.

    tools/toolchain/run export python examples/digits/prepare.py FOLDER

README.md in this folder describes the data.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import sklearn.datasets

GRAPH = """
    <ir_version: 9, opset_import: ["" : 20]>
    classifier (float[batch,1,8,8] images) => (float[batch,10] logits) <float largest = {16}> {
        scaled = Div(images, largest)
        edges = Conv<pads = [1, 1, 1, 1]>(scaled, conv1_weight, conv1_bias)
        active_edges = Relu(edges)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active_edges)
        strokes = Conv<pads = [1, 1, 1, 1]>(pooled, conv2_weight, conv2_bias)
        active_strokes = Relu(strokes)
        features = Flatten(active_strokes)
        logits = Gemm<transB = 1>(features, head_weight, head_bias)
    }
"""
LAYERS = {"conv1": (16, 1, 3, 3), "conv2": (16, 16, 3, 3), "head": (10, 16 * 4 * 4)}


def untrained_model() -> onnx.ModelProto:
    model: onnx.ModelProto = onnx.parser.parse_model(GRAPH)
    random = np.random.default_rng(0)
    for layer, shape in LAYERS.items():
        # He's initialization, which suits ReLU.
        weight = random.normal(scale=math.sqrt(2 / math.prod(shape[1:])), size=shape)
        for name, array in {f"{layer}_weight": weight, f"{layer}_bias": np.zeros(shape[0])}.items():
            tensor = onnx.numpy_helper.from_array(array.astype(np.float32), name)
            model.graph.initializer.append(tensor)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="gets train.npz, test.npz and untrained.onnx")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    data = sklearn.datasets.load_digits()
    images = data.images.astype(np.float32)[:, np.newaxis]
    held_out = np.arange(len(images)) % 5 == 0
    for name, rows in {"train.npz": ~held_out, "test.npz": held_out}.items():
        np.savez(folder / name, images=images[rows], labels=data.target[rows])
    onnx.save(untrained_model(), folder / "untrained.onnx")


if __name__ == "__main__":
    main()
