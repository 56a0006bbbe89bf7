import numpy as np
import pytest

from tools.models.compare import MismatchError, require_match

WANT = np.array([[-100.0, 1.0]], dtype=np.float32)


def test_error_is_relative_to_the_largest_magnitude():
    got = WANT + np.float32([0, 0.005])
    assert require_match({"y": got}, {"y": WANT}) == pytest.approx(5e-5, rel=1e-3)


def test_a_few_quantised_elements_may_be_one_level_off():
    want = np.full(2000, 255, np.uint8)

    def match(*errors):
        got = want.copy()
        got[: len(errors)] -= np.uint8(errors)
        return require_match({"q": got}, {"q": want})

    assert match(1, 1) == 0
    with pytest.raises(MismatchError, match="3 elements off, by up to 1"):
        match(1, 1, 1)
    with pytest.raises(MismatchError, match="1 elements off, by up to 2"):
        match(2)


@pytest.mark.parametrize(
    ("actual", "cause"),
    [
        ({"y": WANT + np.float32([0, 0.02])}, "off by 2.0e-04"),
        ({"y": WANT + np.float32([0, np.nan])}, "off by nan"),
        ({"y": WANT[0]}, r"float32 \(2,\)"),
        ({"y": WANT.astype(np.float64)}, "float64"),
        ({"z": WANT}, "the outputs are"),
    ],
)
def test_mismatch(actual, cause):
    with pytest.raises(MismatchError, match=cause):
        require_match(actual, {"y": WANT})
