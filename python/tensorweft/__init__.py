"""Runs or trains one ONNX model across processes, GPUs or machines.

Example:
    with tensorweft.Cluster.local(2) as cluster:
        session = tensorweft.Session("model.onnx", cluster)
        (y,) = session.run(None, {"x": x})
"""

from . import _core, autograd
from ._buffer import Buffer
from ._cluster import Cluster
from ._core import EdgeStats, Error, InvalidArgumentError, ParameterInfo, PeerStats, WorkerStats
from ._future import Future
from ._group import Group
from ._install import get_include
from ._model import NodeArg
from ._parallel import ParallelExecutor
from ._parameters import list_parameters
from ._session import Session
from ._trainer import SGD, AdamW, Evaluation, Trainer

__version__: str = _core.VERSION

__all__ = [
    "SGD",
    "AdamW",
    "Buffer",
    "Cluster",
    "EdgeStats",
    "Error",
    "Evaluation",
    "Future",
    "Group",
    "InvalidArgumentError",
    "NodeArg",
    "ParallelExecutor",
    "ParameterInfo",
    "PeerStats",
    "Session",
    "Trainer",
    "WorkerStats",
    "autograd",
    "get_include",
    "list_parameters",
]
