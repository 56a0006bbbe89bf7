"""Seeded random inputs for each family of model."""

import enum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Tensors = dict[str, NDArray[Any]]


class Size(enum.StrEnum):
    SMALL = "small"
    # A larger batch; for text, longer sequences too, of which all but the first are padded.
    LARGE = "large"
    # One image, or one sequence of 128 tokens.
    BENCH = "bench"


def images(size: Size) -> Tensors:
    batch = {Size.SMALL: 1, Size.LARGE: 3, Size.BENCH: 1}[size]
    random = np.random.default_rng(0)
    return {"pixel_values": random.standard_normal((batch, 3, 224, 224), dtype=np.float32)}


def _padding_mask(batch: int, length: int) -> NDArray[np.int64]:
    lengths = length - np.arange(batch) * length // batch
    return (np.arange(length) < lengths[:, np.newaxis]).astype(np.int64)


def _tokens(size: Size, vocabulary: int) -> Tensors:
    batch, length = {Size.SMALL: (1, 9), Size.LARGE: (3, 50), Size.BENCH: (1, 128)}[size]
    return {
        "input_ids": np.random.default_rng(0).integers(vocabulary, size=(batch, length)),
        "attention_mask": _padding_mask(batch, length),
    }


def gpt2(size: Size) -> Tensors:
    return _tokens(size, vocabulary=50257)


def bert(size: Size) -> Tensors:
    tensors = _tokens(size, vocabulary=30522)
    segments = np.zeros_like(tensors["input_ids"])
    segments[:, segments.shape[1] // 2 :] = 1
    return tensors | {"token_type_ids": segments}


def signature(model: Path) -> dict[str, tuple[np.dtype[Any], list[int | str]]]:
    """The type and the shape of each input."""
    # Not before it is needed: the unpackaged tensorweft must be imported first, if at all.
    import onnx

    return {
        value.name: (
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
            [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim],
        )
        for value in onnx.load(model, load_external_data=False).graph.input
    }


def for_model(model: Path, size: Size) -> Tensors:
    """Inputs for a model that names its dimensions as examples/export_models.py or MiniLM does."""
    batch, length, past, source = {
        Size.SMALL: (1, 1, 4, 11),
        Size.LARGE: (3, 13, 20, 50),
        Size.BENCH: (1, 128, 128, 128),
    }[size]
    inputs = signature(model)
    if not any("past" in shape for _, shape in inputs.values()):
        length = max(length, 9)
    dims = {"batch": batch, "sequence": length, "past": past, "source": source}
    dims |= {"past + sequence": past + length, "batch_size": batch, "sequence_length": length}
    random = np.random.default_rng(0)
    tensors: Tensors = {}
    for name, (dtype, symbolic) in inputs.items():
        shape = [dims[dim] if isinstance(dim, str) else dim for dim in symbolic]
        if name.endswith("attention_mask"):
            tensors[name] = _padding_mask(*shape)
        elif dtype == np.int64:
            # Every model here has that many words and positions.
            tensors[name] = random.integers(2 if name == "token_type_ids" else 512, size=shape)
        else:
            tensors[name] = random.standard_normal(shape).astype(dtype)
    return tensors


def save(path: Path, tensors: Tensors) -> None:
    np.savez(path, allow_pickle=False, **tensors)
