"""The GIL, signals, fork and exit. Each case is a program of its own."""

import signal

import pytest
from support import TRANSPORTS, Program, eventually, state_of

# A step that cannot end until the worker gets SIGCONT.
FROZEN_STEP = """
    cluster = tw.Cluster.local(
        1, transports=transports, connect_timeout=600, peer_timeout=600, max_steps_in_flight=2
    )
    session = tw.Session(models.identity(), cluster)
    x = np.arange(1 << 20, dtype=np.float32)
    worker = support.freeze(cluster)
    (buffer,) = session.run_async(None, {"x": x})
    def unblock():
        os.kill(worker, signal.SIGCONT)
"""

# A step that cannot end until the other rank has run it too.
COLLECTIVE_STEP = """
    groups = tw.Group.local(2, transports=transports, peer_timeout=600)
    first, other = (tw.Session(models.all_reduce(), group=group) for group in groups)
    x = np.arange(100, dtype=np.float32)
    (buffer,) = first.run_async(None, {"x": x})
    def unblock():
        results.append(other.run_async(None, {"x": x * 10})[0].numpy()[7])
    results = []
"""

# The second thread can run only if the first gives up the GIL of its own accord.
TWO_THREADS = """
    def second():
        go.wait()
        unblock()
    go = threading.Event()
    thread = threading.Thread(target=second, daemon=True)
    thread.start()
    sys.setswitchinterval(1000)
    say("waiting")
    go.set()
"""

DOORS = {
    "numpy": "buffer.numpy()",
    "array": "np.asarray(buffer)",
    "dlpack": "np.from_dlpack(buffer)",
    "shape": "buffer.shape",
    "run": 'session.run(None, {"x": x})',
    "admission": '[session.run_async(None, {"x": [1]}) for _ in range(2)]',
    "stats": "cluster.stats()",
    "load": "tw.Session(models.identity(), cluster)",
}


@pytest.mark.parametrize("door", DOORS)
def test_every_wait_lets_another_thread_run(door):
    with Program(FROZEN_STEP, TWO_THREADS, DOORS[door], "say(buffer.numpy()[7])") as program:
        assert (program.read(), program.read()) == ("waiting", "7.0")
        program.ends_cleanly()


@pytest.mark.parametrize("transport", ["inproc", *TRANSPORTS])
def test_a_replica_fetches_before_the_other_has_joined_the_collective(transport):
    fetch = "y = buffer.numpy(); thread.join(); say(y[7], *results)"
    with Program(COLLECTIVE_STEP, TWO_THREADS, fetch, TRANSPORT=transport) as program:
        assert (program.read(), program.read()) == ("waiting", "77.0 77.0")
        program.ends_cleanly()


@pytest.mark.parametrize("step", [FROZEN_STEP, COLLECTIVE_STEP], ids=["frozen", "collective"])
def test_the_same_program_stalls_if_the_gil_is_kept(step):
    with Program(step, TWO_THREADS, "say(buffer.numpy()[7])", WEFT_RELEASE_GIL="0") as program:
        assert program.read() == "waiting"
        assert not program.says_something(2)
        program.signal_when_asleep()
        assert program.wait() == -signal.SIGINT
        assert ", in numpy" in program.errors()


@pytest.mark.parametrize("door", ["cluster.close()", "del cluster, session"])
def test_closing_lets_another_thread_run(door):
    start = """
        cluster = tw.Cluster.local(1, connect_timeout=600)
        session = tw.Session(models.identity(), cluster)
        ran = []
        def unblock():
            ran.append(True)
    """
    with Program(start, TWO_THREADS, door, "say(bool(ran))") as program:
        assert (program.read(), program.read()) == ("waiting", "True")
        program.ends_cleanly()


@pytest.mark.parametrize(
    ("door", "transport"), [*((door, "shm") for door in DOORS), ("run", "tcp"), ("run", "grpc")]
)
def test_ctrl_c_ends_every_wait_and_leaves_no_worker(door, transport):
    with Program(FROZEN_STEP, "say(worker)", DOORS[door], TRANSPORT=transport) as program:
        worker = int(program.read())
        program.signal_when_asleep()
        assert program.wait() == -signal.SIGINT
        assert program.errors().endswith("KeyboardInterrupt\n")
        assert not state_of(worker)


def test_ctrl_c_while_workers_start():
    code = """
        command = ["sh", "-c", "echo $$; exec sleep 600"]
        tw.Cluster.local(1, worker_command=command, connect_timeout=600)
    """
    with Program(code) as program:
        worker = int(program.read())
        program.signal_when_asleep()
        assert program.wait() == -signal.SIGINT
        assert not state_of(worker)


def test_ctrl_c_while_connecting():
    code = """
        import socket
        silent = socket.create_server(("127.0.0.1", 0))
        say("connecting")
        tw.Cluster.connect([f"127.0.0.1:{silent.getsockname()[1]}"], connect_timeout=600)
    """
    with Program(code) as program:
        assert program.read() == "connecting"
        program.signal_when_asleep()
        assert program.wait() == -signal.SIGINT


def test_the_session_works_after_ctrl_c():
    code = """
        say("waiting")
        try:
            session.run(None, {"x": x.copy()})
        except KeyboardInterrupt:
            unblock()
            say(buffer.numpy()[7], session.run(None, {"x": x})[0][8])
    """
    with Program(FROZEN_STEP, code) as program:
        assert program.read() == "waiting"
        program.signal_when_asleep()
        assert program.read() == "7.0 8.0"
        program.ends_cleanly()


def test_ctrl_c_cancels_the_step():
    code = """
        cluster = tw.Cluster.in_process(threads=1, max_steps_in_flight=1)
        session = tw.Session(models.endless(), cluster)
        say("waiting")
        try:
            session.run(None, {"x": np.zeros((2048, 2048), np.float32)})
        except KeyboardInterrupt:
            say(session.run(None, {"x": [[1]]})[0].item())
    """
    with Program(code) as program:
        assert program.read() == "waiting"
        program.signal_when_asleep()
        assert program.read() == "1.0"
        program.ends_cleanly()


@pytest.mark.parametrize(
    ("handler", "outcome"), [("unblock()", "7.0"), ("cluster.close()", "the cluster was closed")]
)
def test_a_signal_handler_runs_during_a_wait(handler, outcome):
    code = f"""
        signal.signal(signal.SIGTERM, lambda *_: {handler})
        say("waiting")
        try:
            say(buffer.numpy()[7])
        except tw.Error as error:
            say(error)
    """
    with Program(FROZEN_STEP, code) as program:
        assert program.read() == "waiting"
        program.signal_when_asleep(signal.SIGTERM)
        assert outcome in program.read()
        program.ends_cleanly()


def test_a_signal_handler_may_close_a_cluster_that_is_reconnecting():
    code = """
        cluster = tw.Cluster.local(2, connect_timeout=600, peer_timeout=600)
        buffer, lost = cluster.put([1], worker=1), cluster.stats()[1].pid
        support.freeze(cluster)
        os.kill(lost, signal.SIGKILL)
        os.waitid(os.P_PID, lost, os.WEXITED | os.WNOWAIT)
        try:
            buffer.numpy()
        except tw.Error:
            signal.signal(signal.SIGINT, lambda *_: (cluster.close(), sys.exit()))
            say("reconnecting")
            cluster.stats()
    """
    with Program(code) as program:
        assert program.read() == "reconnecting"
        program.signal_when_asleep()
        program.ends_cleanly()


def test_exits_with_a_step_in_flight_and_a_daemon_thread_waiting():
    code = """
        threading.Thread(target=buffer.numpy, daemon=True).start()
        time.sleep(0.1)
        say(worker)
    """
    with Program(FROZEN_STEP, code) as program:
        worker = int(program.read())
        program.ends_cleanly()
        assert not state_of(worker)


def test_exits_while_kernels_run_and_daemon_threads_are_busy():
    code = """
        endless, quick = tw.Session(models.endless()), tw.Session(models.twice_and_square())
        buffers = endless.run_async(None, {"x": np.zeros((1024, 1024), np.float32)})
        def forever(work):
            while True:
                work()
                started.release()
        started = threading.Semaphore(0)
        x = np.ones((300, 300), np.float32)
        for work in [
            lambda: quick.run(None, {"x": support.Foreign(x)}),
            lambda: np.from_dlpack(quick.run_async(None, {"x": x.T})[0]),
            lambda: tw.Session(models.identity()),
        ]:
            threading.Thread(target=forever, args=[work], daemon=True).start()
        for _ in range(30):
            started.acquire()
    """
    with Program(code) as program:
        program.ends_cleanly()


def test_a_killed_program_leaves_no_worker():
    code = """
        cluster = tw.Cluster.local(1, connect_timeout=600)
        say(cluster.stats()[0].pid)
        time.sleep(600)
    """
    with Program(code) as program:
        worker = int(program.read())
    assert eventually(lambda: not state_of(worker))


def test_a_forked_child_gets_an_error_and_harms_nothing():
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork() == 0:
            try:
                buffer.numpy()
            except tw.Error as error:
                say(error)
            sys.exit()
        say(os.wait()[1])
        unblock()
        say(buffer.numpy()[7])
    """
    with Program(FROZEN_STEP, code) as program:
        assert "before the process forked" in program.read()
        assert (program.read(), program.read()) == ("0", "7.0")
        program.ends_cleanly()


def test_exits_while_daemon_threads_are_ranks():
    code = """
        def rank(group):
            while True:
                group.all_reduce(np.ones((300, 300)).T)
                group.send([1], (group.rank + 1) % 3)
                group.recv((group.rank - 1) % 3)
                rounds.release()
        rounds = threading.Semaphore(0)
        for group in tw.Group.local(3, transports=["shm"], peer_timeout=600):
            threading.Thread(target=rank, args=[group], daemon=True).start()
        for _ in range(20):
            rounds.acquire()
    """
    with Program(code) as program:
        program.ends_cleanly()
