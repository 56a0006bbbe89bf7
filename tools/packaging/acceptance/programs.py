"""Programs that the installed package's interpreter runs, in a copy of examples/digits.

Usage: programs.py FUNCTION [ARGUMENT]...

Imports are inside the functions, since their order is what is tested.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
MODEL = str(HERE / "model.onnx")


def _mapped_files(process: int) -> list[str]:
    lines = Path(f"/proc/{process}/maps").read_text().splitlines()
    return sorted({line[line.index("/") :] for line in lines if "/" in line})


def _children() -> list[int]:
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{os.getpid()}\n" in status.read_text():
                children.append(int(status.parent.name))
        except OSError:  # The process has ended.
            continue
    return children


def use_tensorweft(transport: str = "grpc") -> list[list[str]]:
    """Runs the model on two workers. Returns the files that this process and they have mapped."""
    # Before NumPy, which loads the system's libstdc++.
    import tensorweft as tw  # isort: skip
    import numpy as np

    with tw.Cluster.local(2, transports=[transport]) as cluster:
        session = tw.Session(MODEL, cluster)
        (digits,) = session.run(["digit"], {"images": np.load(HERE / "images.npy")})
        np.testing.assert_array_equal(digits, np.load(HERE / "labels.npy"))
        files = [_mapped_files(process) for process in [os.getpid(), *_children()]]
    # C++ exceptions must still find their handlers.
    np.testing.assert_raises(tw.InvalidArgumentError, tw.Session, b"not a model")
    return files


def use_onnx() -> None:
    import numpy as np
    import onnx

    model = onnx.shape_inference.infer_shapes(onnx.load(MODEL), strict_mode=True)
    onnx.checker.check_model(model, full_check=True)
    model.graph.node[0].op_type = "Unknown"
    np.testing.assert_raises(onnx.checker.ValidationError, onnx.checker.check_model, model)


def use_onnxruntime() -> None:
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
    (digits,) = session.run(["digit"], {"images": np.load(HERE / "images.npy")})
    np.testing.assert_array_equal(digits, np.load(HERE / "labels.npy"))
    np.testing.assert_raises_regex(Exception, "PROTOBUF", onnxruntime.InferenceSession, b"junk")


def use_torch() -> None:
    import numpy as np
    import torch

    x = torch.ones(64, 64, requires_grad=True)
    (x @ x).sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), 128)
    np.testing.assert_raises_regex(RuntimeError, "64x64 and 3x3", torch.mm, x, torch.ones(3, 3))


def use_global_libstdcxx() -> None:
    """As in an interpreter that links it, or after a package has loaded it for all."""
    ctypes.CDLL("libstdc++.so.6", os.RTLD_GLOBAL)


def use(*names: str) -> None:
    """Uses each in turn, and then each again, now that all are loaded."""
    for name in names * 2:
        globals()[f"use_{name}"]()


def exchange_with_torch() -> None:
    import numpy as np
    import torch

    import tensorweft as tw

    images = torch.from_numpy(np.load(HERE / "images.npy"))
    labels = torch.from_numpy(np.load(HERE / "labels.npy"))
    transposed = images.transpose(0, -1).contiguous().transpose(0, -1)
    assert not transposed.is_contiguous()
    with tw.Cluster.local(2) as cluster:
        session = tw.Session(MODEL, cluster)
        for feed, expected in [
            (images, labels),
            (transposed, labels),
            (images[1::3], labels[1::3]),
        ]:
            (buffer,) = session.run_async(["digit"], {"images": feed})
            assert torch.equal(torch.from_dlpack(buffer), expected)
        for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.bool):
            x = torch.arange(24).reshape(4, 6).to(dtype)
            for view in (x, x.T, x[1:, ::2], x[0].expand(3, 6), x[2, 3], x[:0]):
                y = torch.from_dlpack(cluster.put(view))
                assert y.dtype == dtype
                assert torch.equal(y, view)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
