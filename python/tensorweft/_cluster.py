from collections.abc import Mapping, Sequence
from typing import Self, Unpack

from . import _core
from ._arrays import TensorLike, View
from ._buffer import Buffer
from ._lifetime import close_at_exit
from ._options import CredentialOptions, filled


class ClusterOptions(CredentialOptions, total=False):
    transports: Sequence[str] | None
    settings: Mapping[str, str] | None
    device: str | None
    threads: int | None
    memory_limit: int | None
    connect_timeout: float | None
    peer_timeout: float | None
    max_steps_in_flight: int | None
    window: int | None
    worker_command: Sequence[str] | None


class Cluster:
    """A set of workers, and this process's connection to them. Thread-safe.

    Make one with `local`, `connect` or `in_process`. It closes at the end of a `with` block, when
    it and its Sessions and Buffers have gone, or at exit. If a worker is lost, its Sessions and
    Buffers fail for good, and the next Session connects afresh.

    Options:
        transports: Those that may carry tensors, best first. Default: the best that connects.
        settings: Transports' settings, such as `{"shm.ring_bytes": "1048576"}`.
        device: "cpu", "cuda" or "cuda:N", for the workers that this process starts.
        threads: Compute threads for each of them. Default: an equal share of the cores.
        memory_limit: Bytes for each worker.
        connect_timeout: Seconds in which a worker must answer at first. Default: 10.
        peer_timeout: Seconds with no heartbeat after which a worker is lost. Default: 5.
        max_steps_in_flight: Beyond this many, `run_async` and `put` wait. Default: 64.
        window: Tensors that one member may have on offer to another. Default: 256.
        worker_command: For `local`, the program and arguments that start a worker.
        token, token_file: For `connect`, the workers' secret, or its file. Default: WEFT_TOKEN.
        tls_certificate, tls_key, tls_authority: PEM files, for mutual TLS. Default: WEFT_TLS_CERT,
            WEFT_TLS_KEY and WEFT_TLS_CA.
    """

    def __init__(self, native: _core.Cluster) -> None:
        """Use `local`, `connect` or `in_process`."""
        if not isinstance(native, _core.Cluster):
            raise TypeError("use Cluster.local, Cluster.connect or Cluster.in_process")
        self._native = native
        close_at_exit(self)

    @classmethod
    def local(cls, workers: int, **options: Unpack[ClusterOptions]) -> Self:
        """Starts worker processes on this machine, which never outlive this one."""
        return cls(_core.Cluster.local(workers, filled(_core.ClusterOptions(), options)))

    @classmethod
    def connect(cls, addresses: Sequence[str], **options: Unpack[ClusterOptions]) -> Self:
        """Connects to workers that `weft worker` has started at these "HOST:PORT" addresses."""
        return cls(_core.Cluster.connect(addresses, filled(_core.ClusterOptions(), options)))

    @classmethod
    def in_process(cls, workers: int = 1, **options: Unpack[ClusterOptions]) -> Self:
        """Starts workers that are threads of this process."""
        return cls(_core.Cluster.in_process(workers, filled(_core.ClusterOptions(), options)))

    @property
    def size(self) -> int:
        """The number of workers."""
        return self._native.size

    def put(self, value: TensorLike, worker: int = 0) -> Buffer:
        """Starts sending a copy of `value` to a worker. The Buffer is a valid feed at once."""
        return Buffer(self._native.transfer_to_server(View.of(value).copy().lend(), worker), self)

    def stats(self) -> list[_core.WorkerStats]:
        """Asks each worker for its memory use and its traffic."""
        return self._native.stats()

    def close(self) -> None:
        """Fails the work in flight, and stops the workers that this process started.

        Arrays that were fetched stay valid. Closing twice does nothing.
        """
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorweft.Cluster of {self.size}>"


def native_cluster(cluster: Cluster | None) -> _core.Cluster | None:
    """Checks the second argument of a constructor that may go without a cluster."""
    if not isinstance(cluster, Cluster | None):
        raise TypeError(f"the second argument must be a Cluster, not a {type(cluster).__name__}")
    return cluster._native if cluster else None
