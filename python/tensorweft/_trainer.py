import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Unpack

from . import _core
from ._arrays import Array, TensorLike, View, to_numpy
from ._cluster import Cluster, native_cluster
from ._core import DType, InvalidArgumentError
from ._model import LoadedModel, LoadOptions, ModelSource, fill_load_options
from ._options import filled
from ._parameters import Globs, choose_parameters, warn_of


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, as `torch.optim.SGD` defines it."""

    lr: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class AdamW:
    """Adam with decoupled weight decay, as `torch.optim.AdamW` defines it."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True)
class Evaluation:
    """How a model does on one batch."""

    loss: float
    count: int
    """What the loss is the mean over: labels, elements or rows."""
    correct: int
    """For cross-entropy: the labels that have the largest logit."""


class Trainer(LoadedModel):
    """Trains a model on a cluster, where its parameters stay. Thread-safe: calls take turns."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        cluster: Cluster | None = None,
        *,
        loss: Literal["cross_entropy", "mse", "model"] = "cross_entropy",
        optimizer: SGD | AdamW | None = None,
        train: Globs = (),
        freeze: Globs = (),
        output: str | None = None,
        ignore_index: int | None = None,
        max_gradient_norm: float | None = None,
        micro_batches: int | None = None,
        shared_inputs: Sequence[str] = (),
        bucket_bytes: int | None = None,
        **options: Unpack[LoadOptions],
    ) -> None:
        """Loads the model with its backward pass. It warns of weights that look merged or untied.

        Args:
            path_or_bytes: An ONNX model's bytes, or its file, which must not change afterwards.
            cluster: The workers. With none, it trains in this process.
            loss: "cross_entropy" takes logits with the classes last, and integer labels. "mse"
                takes labels of the output's shape. With "model", the output is the loss.
            optimizer: Default: `SGD()`.
            train: Globs for the names or modules of the only initializers that train.
            freeze: Globs for those that do not.
            output: The one that the loss reads. Default: the first.
            ignore_index: The label that cross-entropy skips. Default: -100.
            max_gradient_norm: Clips the norm of all gradients together.
            micro_batches: The parts into which each replica cuts its share of a batch. Default: one
                if there is one stage, and otherwise enough to fill the pipeline.
            shared_inputs: Inputs that every part gets whole. The others are split by rows.
            bucket_bytes: Smaller gradients share an all-reduce.
            options: As for a Session. The workers hold `replicas` copies of a pipeline of stages.
        """
        workers = native_cluster(cluster)
        if loss not in _core.Loss.__members__:
            known = ", ".join(f'"{name}"' for name in _core.Loss.__members__)
            raise InvalidArgumentError(f"there is no loss {loss!r}; the losses are {known}")
        native = filled(
            _core.TrainerOptions(),
            {
                "loss": _core.Loss[loss],
                "output": output,
                "ignore_index": ignore_index,
                "max_gradient_norm": max_gradient_norm,
                "micro_batches": micro_batches,
                "shared_inputs": shared_inputs,
                "bucket_bytes": bucket_bytes,
            },
        )
        _use_optimizer(native, SGD() if optimizer is None else optimizer)
        choose_parameters(native.parameters, train, freeze)
        fill_load_options(native.session, options)
        super().__init__(path_or_bytes)
        self._native = _core.Trainer.create(self._model, workers, native)
        self._cluster = cluster or Cluster(self._native.cluster)
        self._untyped_labels = DType.float32 if loss == "mse" else DType.unknown
        warn_of(self._native.parameter_report)

    @property
    def steps(self) -> int:
        """The updates made so far, with those before the checkpoint that it resumed from."""
        return self._native.steps()

    @property
    def learning_rate(self) -> float:
        """Set it between steps to follow a schedule."""
        return self._native.learning_rate()

    @learning_rate.setter
    def learning_rate(self, lr: float) -> None:
        self._native.set_learning_rate(lr)

    def step(
        self,
        input_feed: Mapping[str, TensorLike],
        labels: TensorLike | None = None,
        *,
        timeout: float | None = None,
    ) -> float:
        """Updates the parameters from one batch, and returns its mean loss from before that.

        Raises:
            Error: The batch is bad, or the loss or a gradient is not finite. Nothing has changed.
        """
        return self._native.step(*self._batch(input_feed, labels), timeout)

    def evaluate(
        self,
        input_feed: Mapping[str, TensorLike],
        labels: TensorLike | None = None,
        *,
        timeout: float | None = None,
    ) -> Evaluation:
        """Runs a batch forward only."""
        result = self._native.evaluate(*self._batch(input_feed, labels), timeout)
        return Evaluation(result.loss, result.count, result.correct)

    def gradients(
        self,
        input_feed: Mapping[str, TensorLike],
        labels: TensorLike | None = None,
        *,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """The gradients that `step` would take, before clipping. It changes nothing."""
        return _arrays(self._native.gradients(*self._batch(input_feed, labels), timeout))

    def parameters(self) -> dict[str, Array]:
        """Copies of the trained parameters, by name."""
        return _arrays(self._native.parameters())

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, with the trained parameters in place of the originals, as ONNX."""
        self._native.export(os.fsencode(path))

    def save_checkpoint(
        self, directory: str | os.PathLike[str], position: Mapping[str, int] | None = None
    ) -> None:
        """Replaces the checkpoint in a folder. Whatever happens, the old or the new one is whole.

        Args:
            directory: It is made if need be.
            position: Where training is in its data, in your own terms, as `{"epoch": 3}`.
        """
        self._native.save_checkpoint(os.fsencode(directory), dict(position or {}))

    def load_checkpoint(self, directory: str | os.PathLike[str]) -> dict[str, int]:
        """Resumes from a checkpoint that any number of workers made, and returns its position.

        Raises:
            Error: It is damaged or for another model. If there is none, `code` is "NOT_FOUND".
        """
        return self._native.load_checkpoint(os.fsencode(directory))

    def _batch(
        self, values: Mapping[str, TensorLike], labels: TensorLike | None
    ) -> tuple[dict[str, _core.Tensor], _core.Tensor | None]:
        feeds = {name: self._view(name, value).lend() for name, value in values.items()}
        if labels is None:
            return feeds, None
        try:
            return feeds, View.of(labels, self._untyped_labels).lend()
        except (ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"the labels: {error}") from None


def _use_optimizer(options: _core.TrainerOptions, optimizer: object) -> None:
    if isinstance(optimizer, SGD):
        options.use_sgd(optimizer.lr, optimizer.momentum, optimizer.weight_decay)
    elif isinstance(optimizer, AdamW):
        options.use_adamw(optimizer.lr, *optimizer.betas, optimizer.eps, optimizer.weight_decay)
    else:
        raise TypeError(
            f"optimizer must be tensorweft.SGD(...) or tensorweft.AdamW(...), not {optimizer!r}"
        )


def _arrays(tensors: Mapping[str, _core.Tensor]) -> dict[str, Array]:
    return {name: to_numpy(tensor) for name, tensor in tensors.items()}
