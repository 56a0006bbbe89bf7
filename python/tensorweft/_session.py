import warnings
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Unpack

from . import _core
from ._arrays import Array, TensorLike, to_numpy
from ._buffer import Buffer
from ._cluster import Cluster, native_cluster
from ._group import Group
from ._model import LoadedModel, LoadOptions, ModelSource, fill_load_options
from ._parameters import Globs, choose_parameters, warn_of

# What records the steps of this thread or asyncio task. See `autograd`.
current_context: ContextVar[_core.Context | None] = ContextVar("autograd context", default=None)


class Session(LoadedModel):
    """A model that is loaded on a cluster's workers. Thread-safe.

    `run`, `get_inputs` and `get_outputs` behave as those of `onnxruntime.InferenceSession` do.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        cluster: Cluster | None = None,
        *,
        group: Group | None = None,
        trainable: bool = False,
        train: Globs = (),
        freeze: Globs = (),
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: object = None,
        sess_options: object = None,
        **options: Unpack[LoadOptions],
    ) -> None:
        """Cuts the model into stages, and loads each on its worker.

        Args:
            path_or_bytes: An ONNX model's bytes, or its file, which must not change afterwards.
            cluster: The workers. With none, the model runs in this process.
            group: The ranks for the model's collective nodes, if it has any. It takes no cluster.
            trainable: Whether `autograd.context` records its steps.
            train: Globs for the names or modules of the only initializers that get gradients.
            freeze: Globs for those that get none.
            providers: ONNX Runtime's. It chooses nothing, and warns if it asks for a GPU in vain.
            provider_options: ONNX Runtime's, and ignored.
            sess_options: ONNX Runtime's, and ignored.

        Options:
            device: "cpu", "cuda" or "cuda:N". Default: whatever the workers have.
            replicas: Copies of the model, which share the workers equally, and the steps.
            optimize: Whether to fold constants and fuse nodes. Default: True.
            load_timeout: Seconds for each phase of loading.
            dims: Typical sizes for the model's named dimensions, which steer the cut.
            input_shapes: Typical shapes for its inputs, likewise.
            pins: The stage for a node, by name. "*" matches any text.
            feedback: For each input that is a cache, the output that the next step is fed.
        """
        workers = native_cluster(cluster)
        if (train or freeze) and not trainable:
            raise _core.InvalidArgumentError("train and freeze need trainable=True")
        native = _core.SessionOptions()
        fill_load_options(native, options)
        if group is not None:
            native.set_group(group._native)
        if cluster is None and not native.device:
            _warn_of_unused(providers or ())
        super().__init__(path_or_bytes)
        if trainable:
            chosen = choose_parameters(_core.ParameterOptions(), train, freeze)
            warn_of(_core.list_parameters(self._model, chosen))
            self._native = _core.create_trainable_session(self._model, workers, native, chosen)
        else:
            self._native = _core.Session.create(self._model, workers, native)
        self._cluster = cluster or Cluster(self._native.cluster)
        self._group = group

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, TensorLike | Buffer],
        run_options: object = None,
        *,
        timeout: float | None = None,
    ) -> list[Array]:
        """Runs a step, and returns its outputs. Ctrl-C cancels it.

        Args:
            output_names: The outputs to fetch, or None for all.
            input_feed: A value for each input: an array, a DLPack tensor, a list or a Buffer.
                Dense arrays are read in place, so no other thread may change them meanwhile.
            run_options: ONNX Runtime's, and ignored.
            timeout: Seconds after which the step fails.
        """
        wanted, feeds = self._prepare(output_names, input_feed, copy=False)
        outputs = self._native.run(feeds, wanted, timeout, current_context.get())
        return [to_numpy(output) for output in outputs]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, TensorLike | Buffer],
        *,
        timeout: float | None = None,
    ) -> list[Buffer]:
        """Starts a step, and returns Buffers for its outputs, which stay on their workers.

        The arguments are those of `run`. Arrays are copied, so they may be changed as soon as this
        returns. It waits only if the cluster has its most steps in flight.
        """
        wanted, feeds = self._prepare(output_names, input_feed, copy=True)
        outputs = self._native.run_async(feeds, timeout, current_context.get())
        return [Buffer(outputs[i], self._cluster) for i in wanted or range(len(outputs))]

    def edge_stats(self) -> list[_core.EdgeStats]:
        """What has crossed each of the plan's edges so far, in each replica."""
        return self._native.edge_stats()

    def _prepare(
        self, names: Sequence[str] | None, values: Mapping[str, TensorLike | Buffer], copy: bool
    ) -> tuple[list[int] | None, dict[str, _core.Tensor | _core.Buffer]]:
        try:
            return self._select(names), self._feeds(values, copy)
        except Exception as error:
            if self._group is not None:  # Or its ranks would pair this step with our next.
                self._native.refuse(repr(error))
            raise

    def _feeds(
        self, values: Mapping[str, TensorLike | Buffer], copy: bool
    ) -> dict[str, _core.Tensor | _core.Buffer]:
        feeds: dict[str, _core.Tensor | _core.Buffer] = {}
        for name, value in values.items():
            if isinstance(value, Buffer):
                feeds[name] = value._native
            else:
                view = self._view(name, value)
                feeds[name] = (view.copy() if copy else view).lend()
        return feeds


def _warn_of_unused(providers: Sequence[str | tuple[str, Mapping[Any, Any]]]) -> None:
    for provider in providers:
        name = provider if isinstance(provider, str) else provider[0]
        if name != "CPUExecutionProvider":
            warnings.warn(
                f'{name} is not used, and the model runs on the CPU; device="cuda" selects a GPU',
                stacklevel=3,
            )
