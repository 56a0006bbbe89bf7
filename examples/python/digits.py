"""Reads handwritten digits with a model that is cut across two worker processes."""

from pathlib import Path

import numpy as np

import tensorweft as tw

DIGITS = Path(__file__).parents[1] / "digits"


def main() -> None:
    images = np.load(DIGITS / "images.npy")
    with tw.Cluster.local(2) as cluster:
        session = tw.Session(DIGITS / "model.onnx", cluster)
        (digits,) = session.run(["digit"], {"images": images})
        print("in one batch: ", digits)

        # All ten steps start before the first is fetched, so the two stages work at once.
        buffers = [session.run_async(["digit"], {"images": image[None]})[0] for image in images]
        print("as a pipeline:", np.concatenate([buffer.numpy() for buffer in buffers]))


if __name__ == "__main__":
    main()
