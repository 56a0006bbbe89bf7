"""Runs one ONNX model across processes, GPUs or machines.

Example:
    with tensorweft.Cluster.local(2) as cluster:
        session = tensorweft.Session("model.onnx", cluster)
        (y,) = session.run(None, {"x": x})
"""

from . import _core
from ._buffer import Buffer
from ._cluster import Cluster
from ._core import Error, InvalidArgumentError, PeerStats, WorkerStats
from ._future import Future
from ._group import Group
from ._install import get_include
from ._model import NodeArg
from ._parallel import ParallelExecutor
from ._session import Session

__version__: str = _core.VERSION

__all__ = [
    "Buffer",
    "Cluster",
    "Error",
    "Future",
    "Group",
    "InvalidArgumentError",
    "NodeArg",
    "ParallelExecutor",
    "PeerStats",
    "Session",
    "WorkerStats",
    "get_include",
]
