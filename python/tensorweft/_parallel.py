from collections.abc import Mapping, Sequence
from typing import Unpack

from . import _core
from ._arrays import Array, TensorLike, to_numpy
from ._cluster import Cluster
from ._model import LoadedModel, LoadOptions, ModelSource, fill_load_options
from ._options import filled


class ParallelExecutor(LoadedModel):
    """Runs each batch on all the replicas of a model at once. Thread-safe."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        cluster: Cluster,
        *,
        shared_inputs: Sequence[str] = (),
        shared_outputs: Sequence[str] = (),
        **options: Unpack[LoadOptions],
    ) -> None:
        """Loads the model on the first replica, and broadcasts its parameters to the others.

        Args:
            path_or_bytes: An ONNX file or its bytes.
            cluster: The workers. Use `Cluster.in_process` for several devices of this process.
            shared_inputs: Inputs that every replica gets whole. The others are split by rows.
            shared_outputs: Outputs that are taken from the first replica. The others are joined.
            options: As for a Session, but by default each worker is a replica.

        Raises:
            Error: At once, if a replica lacks the memory for the parameters.
        """
        if not isinstance(cluster, Cluster):
            raise TypeError(
                f"the second argument must be a Cluster, not a {type(cluster).__name__}"
            )
        native = filled(
            _core.ParallelOptions(),
            {"shared_inputs": shared_inputs, "shared_outputs": shared_outputs},
        )
        fill_load_options(native.session, options)
        super().__init__(path_or_bytes)
        self._native = _core.ParallelExecutor.create(self._model, cluster._native, native)
        self._cluster = cluster  # While this lives, the cluster must still be closed at exit.

    @property
    def replicas(self) -> int:
        """The number of copies of the model."""
        return self._native.replicas

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, TensorLike],
        *,
        timeout: float | None = None,
    ) -> list[Array]:
        """As `Session.run`, with the rows shared among the replicas, evenly or not."""
        wanted = self._select(output_names)
        feeds = {name: self._view(name, value).lend() for name, value in input_feed.items()}
        outputs = self._native.run(feeds, timeout)
        return [to_numpy(outputs[i]) for i in wanted or range(len(outputs))]
