"""One of two ranks that repeat one operation, for a profiler to watch.

Usage: loop.py transfer|all-reduce TRANSPORT BYTES REPEATS
"""

import sys

import numpy as np

import tensorweft as tw

if __name__ == "__main__":
    work, transport, size, repeats = sys.argv[1:]
    array = np.zeros(int(size) // 4, np.float32)
    with tw.Group.from_env(transports=[transport]) as group:
        rank = group.rank
        for _ in range(int(repeats)):
            if work == "all-reduce":
                group.all_reduce(array)
            elif rank == 0:
                group.send(array, 1)
                group.recv(1, "", array)
            else:
                group.recv(0, "", array)
                group.send(array, 0)
