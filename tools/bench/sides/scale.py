"""What a worker costs, and how that grows with the graph and the cluster."""

import statistics
import time
from pathlib import Path

import numpy as np

import tensorweft as tw
from tools.bench.sides import graphs, timing

FEEDS = {"x": np.ones(1, np.float32)}


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def cluster_of(size: int) -> None:
    start = time.perf_counter()
    with tw.Cluster.local(size, threads=1, connect_timeout=60) as cluster:
        timing.report(
            f"{size} workers: starting and joining, ms", (time.perf_counter() - start) * 1e3
        )
        (total,) = tw.Session(graphs.chain(100 * size), cluster).run(None, FEEDS)
        timing.require(total == 100 * size + 1, "the sum is wrong")
        workers = cluster.stats()
        for what, folder in ("threads", "task"), ("descriptors", "fd"):
            most = max(len([*Path(f"/proc/{worker.pid}/{folder}").iterdir()]) for worker in workers)
            timing.report(f"{size} workers: most {what} in one", most)
        most = max(worker.rss_bytes for worker in workers)
        timing.report(f"{size} workers: most memory in one, MiB", most / timing.MIB)
        time.sleep(1)
        before, idle = [cpu_seconds(worker.pid) for worker in workers], 4
        time.sleep(idle)
        used = [cpu_seconds(worker.pid) - was for worker, was in zip(workers, before, strict=True)]
        timing.report(f"{size} workers: idle, % of a core each", statistics.mean(used) / idle * 100)


def graph_of(nodes: int) -> None:
    model = graphs.chain(nodes)
    with tw.Cluster.local(2, threads=1) as cluster:
        start = time.perf_counter()
        session = tw.Session(model, cluster)
        timing.report(
            f"{nodes:,} nodes on 2 workers: loading, ms", (time.perf_counter() - start) * 1e3
        )
        timing.require(session.run(None, FEEDS)[0] == nodes + 1, "the sum is wrong")
        seconds = timing.median_seconds(lambda: session.run(None, FEEDS), 30)
        timing.report(f"{nodes:,} nodes on 2 workers: a step, ms", seconds * 1e3)


if __name__ == "__main__":
    for count in 2, 32:
        cluster_of(count)
    for count in 10_000, 100_000:
        graph_of(count)
