"""Groups whose ranks are programs: how they start, fail and end."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, TRANSPORTS, Program, free_port

import tensorweft as tw

JOIN = """
    group = tw.Group.from_env(transports=transports, connect_timeout=600, peer_timeout=600)
    other = 1 - group.rank
    large = np.arange(1 << 24, dtype=np.int32) + group.rank
    group.barrier()
"""
IDLE = "time.sleep(600)"


def environment(rank, port):
    return {
        "RANK": str(rank),
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }


@pytest.fixture(params=TRANSPORTS)
def start(request):
    """Starts two ranks, each of which joins and then runs its own code."""
    port = free_port()
    with contextlib.ExitStack() as stack:
        yield lambda *codes: [
            stack.enter_context(
                Program(JOIN, code, TRANSPORT=request.param, **environment(rank, port))
            )
            for rank, code in enumerate(codes)
        ]


def test_both_ranks_send_a_large_array_first(start):
    code = """
        expected = large - group.rank + other
        group.send(large, other)
        large[:] = -1
        say(np.array_equal(group.recv(other), expected))
    """
    for program in start(code, code):
        assert program.read() == "True"
        program.ends_cleanly()


@pytest.mark.parametrize("rank", [0, 1])
def test_ctrl_c_while_joining(rank):
    # Rank 1 dials a port that is ours, and on which nothing listens.
    code = """
        import socket
        if os.environ["RANK"] == "1":
            unused = socket.socket()
            unused.bind(("127.0.0.1", 0))
            os.environ["MASTER_PORT"] = str(unused.getsockname()[1])
        say("joining")
        tw.Group.from_env(connect_timeout=600)
    """
    with Program(code, **environment(rank, free_port())) as program:
        assert program.read() == "joining"
        program.signal_when_asleep()
        assert program.wait() == -signal.SIGINT


@pytest.mark.parametrize(
    "wait",
    [
        "group.recv(other)",
        "group.recv(other, out=large)",
        "group.all_reduce(large)",
        "group.barrier(async_op=True).wait(600)",
        'tw.Session(models.all_reduce(), group=group).run(None, {"x": [1]})',
    ],
)
def test_ctrl_c_in_an_operation(start, wait):
    program, _ = start(f"say('waiting'); {wait}", IDLE)
    assert program.read() == "waiting"
    program.signal_when_asleep()
    assert program.wait() == -signal.SIGINT
    assert program.errors().endswith("KeyboardInterrupt\n")


def test_a_receive_that_ctrl_c_ended_does_not_take_the_next_array(start):
    receiver = """
        say("waiting")
        try:
            group.recv(other)
        except KeyboardInterrupt:
            group.barrier()
            say(group.recv(other))
    """
    program, _ = start(receiver, f"group.barrier(); group.send([7], other); {IDLE}")
    assert program.read() == "waiting"
    program.signal_when_asleep()
    assert program.read() == "[7]"
    program.ends_cleanly()


@pytest.mark.parametrize("ending", ["group.close()", "pass"])
def test_a_peer_dies_with_sends_pending(start, ending):
    sender = f"""
        group.send(large, other)
        futures = [group.send(large, other, async_op=True) for _ in range(3)]
        say("sent")
        try:
            group.recv(other)
        except tw.Error as error:
            say(error)
        {ending}
    """
    program, peer = start(sender, IDLE)
    assert program.read() == "sent"
    peer.signal_when_asleep(signal.SIGKILL)
    assert "rank 1" in program.read()
    program.ends_cleanly()


def test_exits_without_closing_while_operations_are_pending(start):
    leaver = """
        group.send(large, other, async_op=True)
        group.all_reduce(large.copy(), async_op=True)
        threading.Thread(target=group.recv, args=[other], daemon=True).start()
    """
    stayer = """
        try:
            group.recv(other, key="never")
        except tw.Error as error:
            say(error)
    """
    program, peer = start(leaver, stayer)
    program.ends_cleanly()
    assert "rank 0" in peer.read()
    peer.ends_cleanly()


def test_what_was_sent_arrives_after_the_sender_has_exited(start):
    receiver = """
        signal.signal(signal.SIGUSR1, lambda *_: (say(group.recv(other)[-1]), sys.exit()))
        say("ready")
        time.sleep(600)
    """
    sender, program = start("group.send(large, other)", receiver)
    assert program.read() == "ready"
    sender.ends_cleanly()
    program.signal_when_asleep(signal.SIGUSR1)
    assert program.read() == str((1 << 24) - 1)
    program.ends_cleanly()


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


def test_the_example_with_a_cluster():
    assert "[0 1 2 3 4 5 6 7 8 9]" in output_of(sys.executable, "examples/python/digits.py")


def test_the_example_with_ranks():
    launch = [Path(tw.__file__).with_name("weft"), "launch", "-n", "3", "--"]
    assert "10 of 10" in output_of(*launch, sys.executable, "examples/python/ranks.py")
