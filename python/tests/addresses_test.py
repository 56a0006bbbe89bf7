"""The ways in which people name a worker or a master."""

import contextlib
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import models
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import PATIENCE, TRANSPORTS, on_threads, options_for, worker

import tensorweft as tw

X = np.arange(100_000, dtype=np.float32)

pytestmark = pytest.mark.parametrize("transport", TRANSPORTS)


@pytest.fixture(params=["[::1]", "localhost"])
def host(request):
    if request.param == "[::1]":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError as error:
            pytest.skip(f"this machine has no IPv6 loopback: {error}")
    return request.param


@contextlib.contextmanager
def forwarded(address):
    """Another address that leads to this one, as a container's published port does."""

    def pump(source, destination):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                destination.sendall(data)
        with contextlib.suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            name, _, port = address.rpartition(":")
            with socket.create_connection((name, int(port))) as far, ThreadPoolExecutor() as pool:
                pool.submit(pump, far, self.request)
                pump(self.request, far)

    with socketserver.ThreadingTCPServer(("127.0.0.2", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.2:{server.server_address[1]}"
        finally:
            server.shutdown()


def check_two_stages(addresses, transport):
    with tw.Cluster.connect(addresses, **options_for(transport)) as cluster:
        session = tw.Session(models.two_stages(), cluster, pins=models.STAGES)
        assert_array_equal(session.run(None, {"x": X})[0], -2 * X)
        assert session.edge_stats()[0].transport == transport


def test_workers_listen_on_ipv6_or_on_a_name(host, transport):
    with worker(f"{host}:0") as first, worker(f"{host}:0") as second:
        assert first.startswith(host)
        check_two_stages([first, second], transport)


def test_workers_are_known_by_addresses_that_they_did_not_bind(transport):
    with worker() as first, worker() as second, forwarded(first) as a, forwarded(second) as b:
        check_two_stages([a, b], transport)


def test_ranks_join_a_master_on_ipv6_or_on_a_name(host, transport):
    family = socket.AF_INET6 if host == "[::1]" else socket.AF_INET
    with socket.create_server((host.strip("[]"), 0), family=family) as listener:
        master = f"{host}:{listener.getsockname()[1]}"

    def work(rank):
        with tw.Group.join(rank, 3, master, transports=[transport], peer_timeout=PATIENCE) as group:
            assert_array_equal(group.all_reduce(X.copy()), 3 * X)

    on_threads(range(3), work)
