"""Which of a model's weights train."""

import warnings
from collections.abc import Sequence
from typing import TypeAlias

from . import _core
from ._model import ModelSource, load_model
from ._options import filled

Globs: TypeAlias = str | Sequence[str]


def list_parameters(
    path_or_bytes: ModelSource, *, train: Globs = (), freeze: Globs = ()
) -> list[_core.ParameterInfo]:
    """Says of each of a model's initializers whether it would train, and why.

    It warns of weights that look merged or untied. `train` and `freeze` are those of a Trainer.
    """
    options = choose_parameters(_core.ParameterOptions(), train, freeze)
    report = _core.list_parameters(load_model(path_or_bytes), options)
    warn_of(report)
    return report.initializers


def choose_parameters(
    options: _core.ParameterOptions, train: Globs, freeze: Globs
) -> _core.ParameterOptions:
    lists = {"train": train, "freeze": freeze}
    return filled(
        options, {key: [one] if isinstance(one, str) else one for key, one in lists.items()}
    )


def warn_of(report: _core.ParameterReport) -> None:
    """The warnings point at the caller's caller."""
    for warning in report.warnings:
        warnings.warn(warning, stacklevel=3)
