"""The models that Tensorweft is checked and timed on, and where each comes from."""

import argparse
import dataclasses
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tools.models import inputs

ROOT = Path(__file__).resolve().parents[2]


@dataclasses.dataclass(frozen=True)
class Download:
    repository: str
    file: str


@dataclasses.dataclass(frozen=True)
class Export:
    """The arguments of examples/export_models.py."""

    recipe: str
    exporter: str
    tiny: bool


@dataclasses.dataclass(frozen=True)
class Compression:
    original: "Model"
    # A key of compress.STEPS.
    step: str


type Source = Download | Export | Compression


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    source: Source
    # By default, inputs are made to fit the file's signature.
    own_inputs: Callable[[inputs.Size], inputs.Tensors] | None = None

    @property
    def file(self) -> Path:
        """The ONNX file in the user's cache, which may not exist yet."""
        return Path(os.environ["WEFT_CACHE_DIR"], "models", self.name, "model.onnx")

    def path(self) -> Path:
        """Returns the ONNX file, which is made on first use."""
        fetch([self])
        return self.file

    def make_inputs(self, size: inputs.Size) -> inputs.Tensors:
        return self.own_inputs(size) if self.own_inputs else inputs.for_model(self.path(), size)

    @property
    def unrounded(self) -> "Model | None":
        """If it quantises its activations: the model that it was made from."""
        if isinstance(self.source, Compression) and self.source.step in ("int8", "qdq", "dynamic"):
            return self.source.original
        return None

    @property
    def first_step(self) -> "Model | None":
        """For a decoder with a cache: the model that reads the prompt, which may be this one."""
        if "-decoder-cached-" in self.name:
            return MODELS[self.name.replace("-cached", "")]
        return self if "-cached-" in self.name or "-llama-" in self.name else None


def fetch(models: Iterable[Model]) -> None:
    """Makes those that are not in the cache."""
    if missing := [model.name for model in models if not model.file.exists()]:
        python = [str(ROOT / "tools/toolchain/run"), "export", "python", "-P"]
        subprocess.run(
            [*python, "-m", "tools.models.make", *missing], check=True, stdout=sys.stderr
        )


def _exported(recipe: str, exporter: str, tiny: bool = False) -> Model:
    name = f"{'tiny-' if tiny else ''}{recipe}-{exporter}"
    known = {"resnet50": inputs.images, "bert": inputs.bert, "gpt2": inputs.gpt2}
    return Model(name, Export(recipe, exporter, tiny), None if tiny else known.get(recipe))


def _compressed(model: Model, *steps: str) -> Model:
    for step in steps:
        model = Model(f"{model.name}-{step}", Compression(model, step), model.own_inputs)
    return model


def _family(encoder: Model, tiny: bool) -> list[Model]:
    """The models that come both with published weights and tiny."""
    return [
        _exported("vit", "dynamo", tiny),
        _exported("whisper-encoder", "legacy", tiny),
        _exported("whisper-decoder", "legacy", tiny),
        _exported("whisper-decoder-cached", "legacy", tiny),
        _exported("t5-encoder", "legacy", tiny),
        _exported("t5-decoder", "legacy", tiny),
        _exported("t5-decoder-cached", "legacy", tiny),
        _exported("gpt2-cached", "legacy", tiny),
        _compressed(encoder, "int8"),
        _compressed(encoder, "qdq"),
        _compressed(encoder, "fused", "extended"),
        _compressed(encoder, "fused", "int8"),
        _compressed(encoder, "fused", "dynamic"),
    ]


_MINILM = Model("minilm", Download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs.bert)
_LLAMA = _exported("llama", "legacy", tiny=True)

GROUPS = {
    # Random weights: quick, and with no download.
    "tiny": [
        *_family(_exported("bert", "legacy", tiny=True), tiny=True),
        _exported("gpt2-cached", "dynamo", tiny=True),
        _exported("llama", "dynamo", tiny=True),
        _LLAMA,
        _compressed(_LLAMA, "int4"),
        _compressed(_LLAMA, "fused", "extended"),
    ],
    "published": [
        _MINILM,
        *(
            _exported(recipe, exporter)
            for recipe in ("resnet50", "bert", "gpt2")
            for exporter in ("dynamo", "legacy")
        ),
        *_family(_MINILM, tiny=False),
    ],
}
MODELS = {model.name: model for group in GROUPS.values() for model in group}


def _find(name: str) -> list[Model]:
    if name not in GROUPS and name not in MODELS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join([*GROUPS, *MODELS])}")
    return GROUPS.get(name) or [MODELS[name]]


class _Flatten(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, [model for group in values for model in group])


def add_models_argument(parser: argparse.ArgumentParser, default: list[str]) -> None:
    """Adds `models`, a list of Model."""
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        type=_find,
        action=_Flatten,
        default=[_find(name) for name in default],
        help=f"any of {', '.join([*GROUPS, *MODELS])} (default: {', '.join(default)})",
    )
