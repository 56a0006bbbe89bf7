"""A worker's health check, under gRPC's Go client (as in Kubernetes) and its Python one."""

import json
import secrets
import subprocess
import time
from pathlib import Path

import grpc
import numpy as np
import pytest

import tensorweft as tw

PATIENCE = 120
CHECK = "/grpc.health.v1.Health/Check"
SERVING = b"\x08\x01"
# What a client must know of the protocol.
PROTO = """
syntax = "proto3";
package grpc.health.v1;
enum Status { UNKNOWN = 0; SERVING = 1; NOT_SERVING = 2; }
message Request { string service = 1; }
message Response { Status status = 1; }
service Health {
  rpc Check(Request) returns (Response);
  rpc Watch(Request) returns (stream Response);
}
"""


@pytest.fixture
def grpcurl(tmp_path):
    """Gives the worker's status, or else the call's error."""
    (tmp_path / "health.proto").write_text(PROTO)

    def call(worker, method="Check", service="", security=("-plaintext",), patience=PATIENCE):
        words = ["grpcurl", *security, "-proto", "health.proto", "-max-time", str(patience)]
        words += ["-connect-timeout", str(patience), "-d", json.dumps({"service": service})]
        words += [worker.address, f"grpc.health.v1.Health/{method}"]
        result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
        return json.loads(result.stdout)["status"] if result.returncode == 0 else result.stderr

    return call


def channel_to(worker):
    # A retry would hide a refused call.
    options = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
    return grpc.insecure_channel(worker.address, options)


def test_it_needs_no_token_and_admits_nobody(start_worker, grpcurl, tmp_path):
    token = secrets.token_hex(32)
    (tmp_path / "token").write_text(token)
    worker = start_worker("--token-file", tmp_path / "token")
    assert grpcurl(worker) == "SERVING"
    with pytest.raises(tw.Error, match="it needs a token"):
        tw.Cluster.connect([worker.address], connect_timeout=PATIENCE)
    tw.Cluster.connect([worker.address], token=token, connect_timeout=PATIENCE).close()


def test_a_named_service_is_not_found_and_watch_is_not_offered(start_worker, grpcurl):
    worker = start_worker()
    assert "Code: NotFound" in grpcurl(worker, service="x")
    assert "Code: Unimplemented" in grpcurl(worker, method="Watch")
    assert grpcurl(worker) == "SERVING"


def test_one_connection_carries_many_checks_good_and_bad(start_worker):
    worker = start_worker()
    with channel_to(worker) as channel:
        check = channel.unary_unary(CHECK)
        for request in [b"", b"\x0a\x00"] * 100:
            assert check(request, timeout=PATIENCE) == SERVING
        for request in [b"\x0a", b"\xff\xff", bytes(100_000)]:
            with pytest.raises(grpc.RpcError) as raised:
                check(request, timeout=PATIENCE)
            assert raised.value.code() == grpc.StatusCode.NOT_FOUND
        with pytest.raises(grpc.RpcError, match="no request"):
            channel.stream_unary(CHECK)(iter([]), timeout=PATIENCE)
        assert check(b"", timeout=PATIENCE) == SERVING


def test_probes_leave_no_descriptors_behind(start_worker):
    worker = start_worker()

    def descriptors_after(probes):
        for _ in range(probes):
            with channel_to(worker) as channel:
                assert channel.unary_unary(CHECK)(b"", timeout=PATIENCE) == SERVING
        return len(list(Path(f"/proc/{worker.process.pid}/fd").iterdir()))

    at_first = descriptors_after(1)
    descriptors_after(50)
    deadline = time.monotonic() + PATIENCE
    while descriptors_after(0) > at_first:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_it_is_not_serving_while_it_drains(start_worker, grpcurl, model, feeds):
    worker = start_worker("--drain", str(2 * PATIENCE))
    with tw.Cluster.connect([worker.address], connect_timeout=PATIENCE) as cluster:
        session = tw.Session(model, cluster)
        # Outputs that are yet to be fetched keep the worker draining.
        (digits,) = session.run_async(["digit"], feeds)
        assert digits.shape == (10,)
        assert grpcurl(worker) == "SERVING"

        worker.process.terminate()
        deadline = time.monotonic() + PATIENCE
        while (status := grpcurl(worker)) == "SERVING":
            assert time.monotonic() < deadline
        assert status == "NOT_SERVING"
        assert np.asarray(digits).tolist() == list(range(10))
    worker.process.wait(PATIENCE)


def test_under_tls_a_prober_needs_a_certificate(start_worker, grpcurl, tmp_path):
    def issue(name, *flags):
        words = ["openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", f"/CN={name}"]
        words += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *flags]
        subprocess.run(words, cwd=tmp_path, capture_output=True, check=True)

    issue("ca")
    issue("host", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    certificate, key = tmp_path / "host.pem", tmp_path / "host.key"
    flags = ["--tls-cert", certificate, "--tls-key", key, "--tls-ca", tmp_path / "ca.pem"]
    worker = start_worker(*flags)
    # The certificate names no host, which is what -insecure overlooks.
    assert grpcurl(worker, security=("-insecure", "-cert", certificate, "-key", key)) == "SERVING"
    for security in ("-insecure", "-plaintext"):
        assert "SERVING" not in grpcurl(worker, security=(security,), patience=1)
