"""Tokens: who may use a worker, and who may join a Group."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import PATIENCE, Program, free_port

import tensorweft as tw

TOKEN = "the token of the test"
STRANGERS = [({}, "needs a token"), ({"token": "the token of another test"}, "token differs")]


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "token"
    path.write_text(TOKEN + "\r\n", encoding="utf-8-sig")
    return path


@pytest.fixture
def worker(token_file):
    weft = Path(tw.__file__).with_name("weft")
    command = [weft, "worker", "--threads", "1", "--token-file", token_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def use(worker, **options):
    with tw.Cluster.connect(
        [worker], connect_timeout=PATIENCE, peer_timeout=PATIENCE, **options
    ) as cluster:
        assert cluster.put(np.arange(3)).numpy().tolist() == [0, 1, 2]


def test_a_worker_serves_only_those_with_its_token(worker, token_file, monkeypatch):
    for options, complaint in STRANGERS:
        with pytest.raises(tw.Error, match=complaint) as caught:
            use(worker, **options)
        assert caught.value.code == "UNAUTHENTICATED"
    use(worker, token=TOKEN)
    use(worker, token_file=token_file)
    monkeypatch.setenv("WEFT_TOKEN", TOKEN)
    use(worker, token=None)


def test_only_ranks_with_the_token_join(token_file):
    master = f"127.0.0.1:{free_port()}"
    code = f"""
        with tw.Group.join(0, 2, {master!r}, connect_timeout=600, peer_timeout=600) as group:
            say(group.recv(1).tolist())
    """
    with Program(code, WEFT_TOKEN=TOKEN) as first:
        for options, complaint in STRANGERS:
            with pytest.raises(tw.Error, match=complaint):
                tw.Group.join(1, 2, master, connect_timeout=PATIENCE, **options)
        with tw.Group.join(1, 2, master, token_file=token_file, peer_timeout=600) as group:
            group.send(np.arange(3), 0)
            assert first.read() == "[0, 1, 2]"


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"token": TOKEN.encode()}, TypeError, "'token' cannot be of type bytes"),
        ({"token": ""}, ValueError, "'token' is empty"),
        ({"token": "password"}, ValueError, "16 to"),
        ({"tls_certificate": Path("a.pem")}, ValueError, "no key"),
        ({"tokn": TOKEN}, TypeError, "token_file"),
    ],
)
def test_bad_credentials_are_refused_and_not_quoted(options, error, complaint):
    with pytest.raises(error, match=complaint) as caught:
        tw.Group.join(0, 1, f"127.0.0.1:{free_port()}", **options)
    assert TOKEN not in str(caught.value)
