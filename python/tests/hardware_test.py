"""Scenarios of docs/failure-cases.md on gdr, in the Soft-RoCE guest, and on nccl's double.

The C++ tests run them on the other transports. The guest is slow, so there they are smaller.
"""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import models
import numpy as np
import pytest
import support
from models import STAGES, node, value, weight
from numpy.testing import assert_array_equal
from support import IN_GUEST, PATIENCE, TRANSPORTS, eventually, on_threads, options_for, state_of

import tensorweft as tw

TRANSPORT = TRANSPORTS[0]
ON_GPUS = TRANSPORT == "nccl"
WEFT = Path(tw.__file__).with_name("weft")
X = np.arange(1024, dtype=np.float32)
HEAVY = models.linear(np.ones((1024, 1024), np.float32))

pytestmark = pytest.mark.skipif(
    not ON_GPUS and not IN_GUEST,
    reason="Bazel provides the double, and tools/softroce/install the guest",
)
only_gdr = pytest.mark.skipif(ON_GPUS, reason="nccl carries neither a Group nor a client's tensors")


def load(cluster):
    """A session whose first step has been right, and has gone over the transport."""
    session = tw.Session(models.two_stages(), cluster, pins=STAGES)
    assert_array_equal(session.run(None, {"x": X})[0], -2 * X)
    assert session.edge_stats()[0].transport == TRANSPORT
    return session


def signal_mid_step(session, pid, number):
    """Returns the first error. The steps that end before it are right."""
    pending = [session.run_async(None, {"x": X + step})[0] for step in range(8)]
    os.kill(pid, number)
    with pytest.raises(tw.Error) as raised:
        for step, buffer in enumerate(pending):
            assert_array_equal(buffer.numpy(), -2 * (X + step))
        eventually(lambda: not session.run(None, {"x": X}))
    return str(raised.value)


def worker(index, listen="127.0.0.1:0", *flags):
    return support.worker(listen, *flags, *([f"--device=cuda:{index}"] if ON_GPUS else []))


def connect(*addresses):
    return tw.Cluster.connect(addresses, **options_for(TRANSPORT, device=None, threads=None))


@pytest.fixture
def cramped():
    """A cluster whose second worker has no room for HEAVY."""
    limited = worker(1, "127.0.0.1:0", "--memory-limit=3MiB")
    with worker(0) as first, limited as second, connect(first, second) as cluster:
        yield cluster


@pytest.fixture
def addresses():
    with worker(0) as first, worker(1) as second:
        yield first, second


def test_a_frozen_worker_is_named():
    with tw.Cluster.local(2, **options_for(TRANSPORT, peer_timeout=PATIENCE / 10)) as cluster:
        session, victim = load(cluster), cluster.stats()[1]
        error = signal_mid_step(session, victim.pid, signal.SIGSTOP)
        assert f"worker 1 ({victim.address})" in error


def test_a_worker_that_restarts_on_its_old_port_serves_a_new_session():
    with worker(0) as first, worker(1) as address, connect(first, address) as cluster:
        session, pid = load(cluster), cluster.stats()[1].pid
        assert address in signal_mid_step(session, pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with worker(1, address):
            with pytest.raises(tw.Error, match="worker 1"):
                session.run(None, {"x": X})
            load(cluster)


def descriptors_of(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def test_killed_workers_leave_nothing_behind():
    # The libraries keep a few descriptors from their first use on.
    tw.Cluster.local(1, **options_for(TRANSPORT)).close()
    descriptors, pids = descriptors_of("self"), set()
    with tw.Cluster.local(2, **options_for(TRANSPORT)) as cluster:
        for turn in range(2 if IN_GUEST else 20):
            session, workers = load(cluster), cluster.stats()
            pids |= {stats.pid for stats in workers}
            victim = workers[turn % 2]
            assert "/dev/shm/" not in Path(f"/proc/{victim.pid}/maps").read_text()
            assert victim.address in signal_mid_step(session, victim.pid, signal.SIGKILL)
    del session, cluster
    assert not any(map(state_of, pids))
    assert eventually(lambda: descriptors_of("self") <= descriptors)


def test_killed_clients_cost_a_worker_nothing(addresses, tmp_path):
    (tmp_path / "model.onnx").write_bytes(models.two_stages())
    np.save(tmp_path / "x.npy", X)
    command = [WEFT, "run", "model.onnx", "--input=x.npy", "--repeat=1000000000"]
    command += ["--pin=first=0", "--pin=second=1", f"--transport={TRANSPORT}"]
    command += [f"--timeout={PATIENCE}", f"--cluster={','.join(addresses)}"]
    # It must not take the GPUs' one team.
    observer = tw.Cluster.connect(addresses, transports=["grpc"], peer_timeout=PATIENCE)

    def usage():
        return np.array(
            [(stats.bytes_in_use, descriptors_of(stats.pid)) for stats in observer.stats()]
        )

    with observer:
        with connect(*addresses) as cluster:
            load(cluster)
            # One sample may catch a descriptor that is open for a moment, and later ones never do.
            serving = np.min([usage() for _ in range(50)], axis=0)
        assert eventually(lambda: np.all(usage()[:, 1] < serving[:, 1]))
        before = usage()
        for _ in range(2 if IN_GUEST else 50):
            with subprocess.Popen(command, cwd=tmp_path) as client:
                is_running = eventually(lambda: np.all(usage()[:, 1] >= serving[:, 1]))
                client.kill()
            assert is_running
            assert eventually(lambda: np.all(usage() <= before)), (usage(), before)


def test_a_model_that_is_too_large_for_a_worker_leaves_it_serving(cramped):
    with pytest.raises(tw.Error, match="3 MiB"):
        tw.Session(HEAVY, cramped, pins={"y": 1})
    load(cramped)


@pytest.mark.skipif(ON_GPUS, reason="core/training/gpu_test.cc has it")
def test_a_replica_with_no_room_fails_the_broadcast_on_all(cramped):
    with pytest.raises(tw.Error, match=r"worker 1.*cpu needs \d+ bytes.*but has .* free"):
        tw.ParallelExecutor(HEAVY, cramped)
    load(cramped)


@pytest.mark.skipif(not ON_GPUS, reason="the test of ranks below has it")
def test_ctrl_c_ends_a_program_whose_worker_is_frozen():
    code = """
        cluster = tw.Cluster.local(2, **support.options_for("nccl", peer_timeout=600))
        session = tw.Session(models.two_stages(), cluster, pins=models.STAGES)
        pids = [stats.pid for stats in cluster.stats()]
        os.kill(pids[1], signal.SIGSTOP)
        say(*pids)
        session.run(None, {"x": np.ones(1024, np.float32)})
    """
    with support.Program(code) as program:
        pids = map(int, program.read().split())
        program.signal_when_asleep()
        assert program.wait() == -signal.SIGINT
        assert not any(map(state_of, pids))


@pytest.mark.skipif(not ON_GPUS, reason="plugins/gdr/tests has it")
def test_five_thousand_tensors_cross_both_ways_on_one_thread_a_side():
    nodes, names = [], {}
    for here, there in [("first", "second"), ("second", "first")]:
        names[here] = [f"{here}{i}" for i in range(5000)]
        for source, name in zip(["x", *names[here]], names[here], strict=False):
            nodes.append(node("Add", [source, "one"], name))
        # A chain, in which the tensor that is made last is needed first.
        total = "x"
        for name in reversed(names[here]):
            nodes.append(node("Add", [total, name], total := f"{there}_with_{name}"))
    outputs = [value(name) for name in ["second_with_first0", "first_with_second0"]]
    model = models.model(nodes, [value("x")], outputs, [weight("one", np.ones(1, np.float32))])
    with tw.Cluster.local(2, **options_for(TRANSPORT)) as cluster:
        session = tw.Session(model, cluster, pins=STAGES, optimize=False)
        x = np.zeros(4096, np.float32)
        assert_array_equal(session.run(None, {"x": x}), [x + 12_502_500] * 2)
        assert [edge.transport for edge in session.edge_stats()] == [TRANSPORT] * 10_000


def test_abandoned_passes_leave_no_context(addresses):
    nodes = [node("Mul", ["x", "w"], "first"), node("Mul", ["first", "v"], "second")]
    model = models.model(
        nodes,
        [value("x", shape=[X.size])],
        [value("second", shape=[X.size])],
        [weight("w", X), weight("v", X + 1)],
    )
    with connect(*addresses) as cluster:
        trained = tw.Session(model, cluster, trainable=True, pins=STAGES)
        frozen = tw.Session(model, cluster, trainable=True, pins=STAGES, freeze=["*"])
        idle = [(0, 0, stats.bytes_in_use) for stats in cluster.stats()]
        for step in range(40 if IN_GUEST else 1000):
            with tw.autograd.context() as context:
                outputs = (frozen if step % 4 == 0 else trained).run_async(None, {"x": X})
                if step % 4 != 1:
                    context.backward(outputs, [X])
        del outputs
        assert {edge.transport for edge in trained.edge_stats() if edge.tensors} == {TRANSPORT}
        assert eventually(
            lambda: (
                [(s.contexts, s.resident_buffers, s.bytes_in_use) for s in cluster.stats()] == idle
            )
        )


@only_gdr
def test_each_worker_is_streamed_only_its_share(addresses):
    # Each weight is just past the 8 MiB of the card's largest message.
    width = (8 << 20) // 4 + 1
    rows = {"first": np.arange(width, dtype=np.int32), "second": -np.arange(width, dtype=np.int32)}
    nodes = [node("Gather", [f"{name}_table", "ids"], name) for name in rows]
    model = models.model(
        nodes,
        [value("ids", "int64", ["n"])],
        [value(name, "int32", ["n"]) for name in rows],
        [weight(f"{name}_table", table) for name, table in rows.items()],
    )
    with connect(*addresses) as cluster:
        session = tw.Session(model, cluster, pins=STAGES)
        for stats in cluster.stats():
            assert 4 * width <= stats.bytes_in_use < 6 * width
        ids = np.append(np.arange(0, width, 1000), width - 1)
        assert_array_equal(session.run(None, {"ids": ids}), [ids, -ids])


@contextlib.contextmanager
def ranks():
    patient = {"connect_timeout": PATIENCE, "peer_timeout": PATIENCE, "timeout": PATIENCE}
    groups = tw.Group.local(2, transports=[TRANSPORT], **patient)
    try:
        yield groups
    finally:
        on_threads(groups, tw.Group.close)


@only_gdr
def test_a_rank_with_a_batch_more_is_told_who_left():
    def work(group):
        for _ in range(10):
            assert_array_equal(group.all_reduce(np.ones(10_000)), 2)
        if group.rank == 1:
            return group.close()
        with pytest.raises(tw.Error, match=r"rank 1 .* left the group"):
            group.all_reduce(np.ones(10_000))
        return None

    with ranks() as groups:
        on_threads(groups, work)


@only_gdr
def test_ranks_that_disagree_all_see_both_sides():
    def zeros(size=10_000, dtype=np.float32):
        return np.zeros(size, dtype)

    differences = {
        ("[10000]", "[10001]"): lambda g: g.all_reduce(zeros(10_000 + g.rank)),
        ("float32", "int32"): lambda g: g.all_reduce(zeros(dtype=[np.float32, np.int32][g.rank])),
        ("root 0", "root 1"): lambda g: g.broadcast(zeros(), g.rank),
        ("sum", "max"): lambda g: g.all_reduce(zeros(), ["sum", "max"][g.rank]),
        ("barrier", "all-reduce"): lambda g: g.all_reduce(zeros()) if g.rank else g.barrier(),
    }

    def work(group):
        for sides, call in differences.items():
            with pytest.raises(tw.Error) as raised:
                call(group)
            assert all(side in str(raised.value) for side in sides)

    with ranks() as groups:
        on_threads(groups, work)


@only_gdr
def test_a_rank_closes_after_ctrl_c_has_ended_a_peer_with_sends_pending():
    master = f"127.0.0.1:{support.free_port()}"
    options = {"transports": [TRANSPORT], "connect_timeout": PATIENCE, "peer_timeout": PATIENCE}
    code = f"""
        group = tw.Group.join(1, 2, {master!r}, **{options!r})
        group.send(np.ones(100_000), 0, async_op=True)
        group.barrier()
        say("waiting")
        group.recv(0, key="never")
    """
    with support.Program(code) as peer:
        group = tw.Group.join(0, 2, master, **options)
        sent = group.send(np.ones(100_000), 1, async_op=True)
        group.barrier()
        assert peer.read() == "waiting"
        peer.signal_when_asleep()
        assert peer.wait() == -signal.SIGINT
        with pytest.raises(tw.Error, match="rank 1"):
            group.recv(1, key="never")
        assert eventually(sent.is_ready)
        group.close()
