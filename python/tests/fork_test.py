"""A forked child that lives on, and touches nothing of its parent's."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from support import PATIENCE, TRANSPORTS, Program, eventually, state_of, worker

import tensorweft as tw

PARENT = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    x = np.arange(1 << 18, dtype=np.float32)
    options = {"transports": transports, "connect_timeout": 600}
    local = tw.Cluster.local(1, peer_timeout=600, **options)
    silence = float(os.environ["PEER_TIMEOUT"])
    remote = tw.Cluster.connect([os.environ["WORKER"]], peer_timeout=silence, **options)
    held = remote.put(x)
    held.numpy()
    def linger():
        if (child := os.fork()) == 0:
            time.sleep(600)
            os._exit(0)
        say(child, local.stats()[0].pid)
"""


@contextlib.contextmanager
def family(transport, code, peer_timeout="600"):
    """Gives the parent, its child, its local worker, and what a remote worker holds for it."""
    with (
        worker() as address,
        tw.Cluster.connect([address], connect_timeout=PATIENCE, peer_timeout=PATIENCE) as observer,
        Program(
            PARENT, code, TRANSPORT=transport, WORKER=address, PEER_TIMEOUT=peer_timeout
        ) as parent,
    ):
        child, local = map(int, parent.read().split())
        try:
            assert observer.stats()[0].bytes_in_use > 0
            yield parent, child, local, lambda: observer.stats()[0].bytes_in_use
            assert state_of(child)
        finally:
            os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_it_does_not_hide_its_parents_death(transport):
    # The child keeps the sockets open, so the remote worker can tell only from the silence.
    with family(transport, "linger(); time.sleep(600)", peer_timeout="8") as (
        parent,
        _,
        local,
        held,
    ):
        os.kill(parent.pid, signal.SIGKILL)
        assert eventually(lambda: not state_of(local))
        assert eventually(lambda: held() == 0)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_it_does_not_keep_open_what_its_parent_closes(transport):
    code = """
        signal.signal(signal.SIGUSR1, lambda *_: (local.close(), remote.close(), sys.exit()))
        linger()
        time.sleep(600)
    """
    with family(transport, code) as (parent, _, local, held):
        parent.signal_when_asleep(signal.SIGUSR1)
        parent.ends_cleanly()
        assert not state_of(local)
        assert eventually(lambda: held() == 0)


def test_it_has_none_of_its_parents_shared_memory():
    with family("shm", "linger(); time.sleep(600)") as (parent, child, _, _):
        assert "memfd:weft-" in Path(f"/proc/{parent.pid}/maps").read_text()
        assert "memfd:weft-" not in Path(f"/proc/{child}/maps").read_text()
