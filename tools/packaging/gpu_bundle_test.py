import random
import tarfile

import numpy as np
import onnx
import onnxruntime
import pytest

from tools.packaging import gpu_bundle, speed_model
from tools.packaging.workspace import PackagingError


def evaluate(model, **inputs):
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def test_the_encoders_output_is_worth_comparing():
    y = evaluate(speed_model.encoder(), x=speed_model.encoder_input())
    assert np.isfinite(y).all()
    # A deep transformer with random weights can give every token the same value.
    assert y.std(axis=1).mean() > 0.1


@pytest.mark.parametrize(
    ("error", "count"), [(0, 0), (1e-4, 0), (1e-2, 3), (np.nan, 3), (np.inf, 3)]
)
def test_the_comparison_counts_values_that_differ(error, count):
    expected = speed_model.encoder_input()
    actual = expected.copy()
    actual[-1, 5, :3] -= error
    assert evaluate(speed_model.comparison(), actual=actual, expected=expected) == count


def test_packs_only_what_is_under_the_limit(tmp_path):
    folder, output = tmp_path / "folder", tmp_path / "bundle.tar.gz"
    folder.mkdir()
    (folder / "noise").write_bytes(random.Random(0).randbytes(10_000))
    with pytest.raises(PackagingError, match="must stay under 10000"):
        gpu_bundle.pack(folder, output, max_bytes=10_000)
    assert not output.exists()
    gpu_bundle.pack(folder, output, max_bytes=11_000)
    with tarfile.open(output) as archive:
        assert archive.getnames() == [gpu_bundle.NAME, f"{gpu_bundle.NAME}/noise"]
