"""Our side of the time from a cold start to a first result, on two worker processes."""

import numpy as np

import tensorweft as tw
from tools.bench.sides import timing

if __name__ == "__main__":
    with tw.Cluster.local(2, threads=1) as cluster:
        session = tw.Session("examples/digits/model.onnx", cluster)
        (digits,) = session.run(["digit"], {"images": np.load("examples/digits/images.npy")})
        timing.report("first result", timing.seconds_since_launch())
    timing.require(np.array_equal(digits, np.load("examples/digits/labels.npy")), "wrong digits")
