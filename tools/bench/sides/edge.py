"""Our side of handing over a large tensor that a kernel wrote, and reading all of it."""

import statistics
import time

import numpy as np

import tensorweft as tw
from tools.bench.sides import graphs, timing


def step_seconds(session: tw.Session, value: float) -> float:
    start = time.perf_counter()
    (largest,) = session.run(None, {"x": np.array([value], np.float32)})
    seconds = time.perf_counter() - start
    timing.require(largest == value, "the maximum is wrong")
    return seconds


if __name__ == "__main__":
    with tw.Cluster.local(2, threads=1, transports=["shm"]) as cluster:
        # The writing is not to be timed, so a step that hands over one element is taken off.
        whole, one = (
            tw.Session(
                graphs.fill_and_read(timing.HANDOVER // 4, read),
                cluster,
                optimize=False,
                pins={"make*": 0, "read": 1},
            )
            for read in (timing.HANDOVER // 4, 1)
        )
        times = [step_seconds(whole, i) - step_seconds(one, i) for i in range(24)]
        timing.report(timing.size_name(timing.HANDOVER), statistics.median(times[4:]))
