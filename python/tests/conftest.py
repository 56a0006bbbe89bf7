import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

import tensorweft as tw

# For `models` and `support`, whichever import mode pytest is in.
sys.path.append(str(Path(__file__).parent))


@pytest.fixture(scope="module", params=["inproc", "shm", "tcp", "grpc"])
def cluster(request: pytest.FixtureRequest) -> Iterator[tw.Cluster]:
    """Two workers, on each transport."""
    start = tw.Cluster.in_process if request.param == "inproc" else tw.Cluster.local
    with start(
        2, threads=1, transports=[request.param], connect_timeout=60, peer_timeout=60
    ) as workers:
        yield workers


@pytest.fixture
def one_worker() -> Iterator[tw.Cluster]:
    """A worker process that a test may freeze or close."""
    with tw.Cluster.local(1, threads=1, connect_timeout=60, peer_timeout=600) as worker:
        yield worker
