"""Each rank scores its share of the images: `weft launch -n 3 -- python ranks.py`."""

from pathlib import Path

import numpy as np

import tensorweft as tw

DIGITS = Path(__file__).parents[1] / "digits"


def main() -> None:
    with tw.Group.from_env() as group:
        share = slice(group.rank, None, group.size)
        images = np.load(DIGITS / "images.npy")[share]
        labels = np.load(DIGITS / "labels.npy")[share]
        (digits,) = tw.Session(DIGITS / "model.onnx").run(["digit"], {"images": images})

        right, total = group.all_reduce(np.array([np.sum(digits == labels), len(labels)]))
        if group.rank == 0:
            print(f"{right} of {total} digits are right")


if __name__ == "__main__":
    main()
