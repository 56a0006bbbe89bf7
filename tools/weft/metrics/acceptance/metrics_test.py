"""A worker's metrics, as Prometheus's own tool reads them."""

import gzip
import http.client
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

import numpy as np
import pytest

import tensorweft as tw

PATIENCE = 120
ANY_PORT = ("--metrics", "127.0.0.1:0")
SUCCEEDED = 'weft_steps_total{outcome="succeeded"}'


def promtool(*words, text=""):
    program = Path(__file__).with_name("promtool")
    return subprocess.run(
        [program, *words], input=text, capture_output=True, text=True, timeout=600, check=False
    )


def get(url, headers=None):
    parts = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
    try:
        connection.request("GET", parts.path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def scrape(worker):
    status, body = get(worker.metrics_url)
    assert status == 200
    return body.decode()


def values(worker):
    lines = [line.rpartition(" ") for line in scrape(worker).splitlines() if line[0] != "#"]
    return {series: float(value) for series, _, value in lines}


def values_once(worker, expected):
    """A worker may count a thing just after its client has seen it."""
    deadline = time.monotonic() + PATIENCE
    while not expected.items() <= (found := values(worker)).items():
        assert time.monotonic() < deadline, found
        time.sleep(0.02)
    return found


def connect(*workers, **options):
    addresses = [worker.address for worker in workers]
    return tw.Cluster.connect(addresses, connect_timeout=PATIENCE, **options)


def assert_accepted(text):
    result = promtool("check", "metrics", text=text)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_promtool_accepts_the_metrics_before_during_and_after_a_client(start_worker, model, feeds):
    worker = start_worker(*ANY_PORT, "--memory-limit", "1GiB")
    assert_accepted(scrape(worker))
    with connect(worker) as cluster:
        session = tw.Session(model, cluster)
        session.run(None, feeds)
        values_once(worker, {SUCCEEDED: 1})
        text = scrape(worker)
    assert_accepted(text)
    assert_accepted(scrape(worker))
    # It does judge names and syntax.
    assert promtool("check", "metrics", text=text.replace("_total", "")).returncode != 0
    assert promtool("check", "metrics", text=text.replace('"}', "}")).returncode != 0


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_values_follow_the_work_and_counters_outlive_the_client(
    start_worker, model, feeds, transport
):
    before = time.time()
    workers = [start_worker(*ANY_PORT, "--memory-limit", "1GiB") for _ in range(2)]
    label = f'{{transport="{transport}"}}'
    with connect(*workers, transports=[transport]) as cluster:
        session = tw.Session(model, cluster)
        for _ in range(7):
            session.run(None, feeds)
        busy = {
            SUCCEEDED: 7,
            'weft_steps_total{outcome="failed"}': 0,
            "weft_step_duration_seconds_count": 7,
            "weft_steps_in_flight": 0,
            "weft_clients": 1,
            "weft_stages": 1,
            "weft_peers" + label: 2,
            "weft_memory_limit_bytes": 1 << 30,
            "weft_compute_threads": 1,
            "weft_draining": 0,
            f'weft_build_info{{version="{tw.__version__}"}}': 1,
        }
        first, second = (values_once(worker, busy) for worker in workers)
        crossed = sum(edge.bytes for edge in session.edge_stats())

    sent, received = (f"weft_tensor_{way}_bytes_total{label}" for way in ("sent", "received"))
    assert first[received] >= 7 * feeds["images"].nbytes
    assert min(first[sent], second[received]) >= crossed > 0
    assert 0 < first["weft_memory_used_bytes"] < first["process_resident_memory_bytes"]
    assert 0 < first["weft_step_duration_seconds_sum"] < time.time() - before
    assert before - 1 < first["process_start_time_seconds"] < time.time()

    gone = {"weft_clients": 0, "weft_stages": 0, "weft_peers" + label: 0}
    after = values_once(workers[0], gone | {SUCCEEDED: 7, "weft_clients_served_total": 1})
    assert after["process_start_time_seconds"] == first["process_start_time_seconds"]
    assert all(after[series] >= value for series, value in first.items() if "_total" in series)


def test_a_stuck_step_shows_its_age_and_then_counts_as_failed(start_worker, model, feeds):
    first, second = start_worker(), start_worker(*ANY_PORT)
    with connect(first, second, peer_timeout=PATIENCE) as cluster:
        session = tw.Session(model, cluster)
        first.process.send_signal(signal.SIGSTOP)
        while "T (stopped)" not in Path(f"/proc/{first.process.pid}/status").read_text():
            time.sleep(0.01)
        outputs = session.run_async(None, feeds)
        assert values_once(second, {"weft_steps_in_flight": 1})["weft_oldest_step_age_seconds"] > 0
        first.process.kill()
        with pytest.raises(tw.Error):
            np.asarray(outputs[0])
    failed = {'weft_steps_total{outcome="failed"}': 1, SUCCEEDED: 0}
    values_once(second, failed | {"weft_oldest_step_age_seconds": 0})


def test_a_draining_worker_says_so(start_worker, model, feeds):
    worker = start_worker(*ANY_PORT, "--drain", str(PATIENCE))
    with connect(worker) as cluster:
        unfetched = tw.Session(model, cluster).run_async(None, feeds)
        values_once(worker, {SUCCEEDED: 1})
        worker.process.terminate()
        values_once(worker, {"weft_draining": 1})
        del unfetched


def test_the_manual_lists_each_metric_and_its_configuration_is_valid(
    start_worker, model, feeds, pytestconfig, tmp_path
):
    page = (pytestconfig.rootpath / "docs/monitoring.md").read_text()
    worker = start_worker(*ANY_PORT, "--memory-limit", "1GiB")
    with connect(worker) as cluster:
        tw.Session(model, cluster).run(None, feeds)
        served = set(re.findall(r"^# TYPE ((?:weft|process)_\w+) (\w+)", scrape(worker), re.M))
    listed = set(re.findall(r"^\| `(\w+)[^`]*` \| (counter|gauge|histogram) \|", page, re.M))
    assert served == {row for row in listed if not row[0].startswith("weft_device_")}

    (configuration,) = re.findall(r"```yaml\n(scrape_configs:.*?)```", page, re.S)
    (tmp_path / "prometheus.yml").write_text(configuration)
    result = promtool("check", "config", tmp_path / "prometheus.yml")
    assert result.returncode == 0, result.stderr


def test_it_compresses_and_serves_nothing_else(start_worker):
    url = start_worker(*ANY_PORT).metrics_url
    assert b"weft_clients 0" in gzip.decompress(get(url, {"Accept-Encoding": "gzip"})[1])
    for path in ("/", "/WORKSPACE"):
        assert get(url.removesuffix("/metrics") + path)[0] == 404


def test_silent_callers_and_garbage_leave_it_serving(start_worker):
    worker = start_worker(*ANY_PORT)
    parts = urllib.parse.urlsplit(worker.metrics_url)
    callers = [socket.create_connection((parts.hostname, parts.port)) for _ in range(6)]
    callers[0].sendall(bytes(range(256)) + b"\r\n\r\n")
    callers[1].sendall(b"GET /metrics HTTP/1.1\r\n")
    assert values(worker)["weft_clients"] == 0
    for caller in callers:
        caller.close()


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("host", ["localhost", "[::1]"])
def test_it_takes_the_addresses_that_listen_takes(start_worker, host):
    if host == "[::1]" and not has_ipv6():
        pytest.skip("this machine has no IPv6")
    worker = start_worker("--metrics", f"{host}:0")
    assert worker.metrics_url.startswith(f"http://{host}:")
    assert values(worker)["weft_clients"] == 0


def test_a_restarted_worker_gets_its_port_back(start_worker):
    worker = start_worker(*ANY_PORT)
    scrape(worker)
    worker.process.kill()
    worker.process.wait()
    again = start_worker("--metrics", urllib.parse.urlsplit(worker.metrics_url).netloc)
    assert again.metrics_url == worker.metrics_url


def test_only_a_worker_that_is_asked_loads_the_libraries(start_worker):
    for flags, expected in [((), False), (ANY_PORT, True)]:
        mapped = Path(f"/proc/{start_worker(*flags).process.pid}/maps").read_text()
        assert ("libweft-metrics" in mapped) == ("libprometheus" in mapped) == expected


def refusal(weft, address):
    """The exit status and the one line of error."""
    words = [weft, "worker", "--listen", "127.0.0.1:0", "--metrics", address]
    result = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return result.returncode, line


def test_a_port_in_use_is_named(weft):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        status, error = refusal(weft, address)
    assert status == 1
    assert f"cannot serve metrics on {address}: the port is already in use" in error


@pytest.mark.parametrize("text", ["9470", ":9470", "127.0.0.1", "127.0.0.1:65536", "127.0.0.1:0s"])
def test_a_bad_address_is_refused(weft, text):
    status, error = refusal(weft, text)
    assert status == 2
    assert "HOST:PORT" in error


def test_a_missing_or_truncated_module_is_named(weft, tmp_path):
    copy = shutil.copy(weft, tmp_path)
    shutil.copy(weft.with_name("plugins") / "libweft_grpc.so", tmp_path)
    assert "libweft-metrics.so is not installed" in refusal(copy, "127.0.0.1:0")[1]
    whole = (weft.with_name("plugins") / "libweft-metrics.so").read_bytes()
    (tmp_path / "libweft-metrics.so").write_bytes(whole[:4096])
    assert "it is truncated" in refusal(copy, "127.0.0.1:0")[1]
