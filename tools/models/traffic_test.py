import dataclasses
from collections import Counter

import pytest

from tools.models.compare import MismatchError
from tools.models.traffic import Traffic, require_caches_stay

FIRST = Traffic(Counter(hidden=256, mask=40), between_workers=296, to_client=2048, from_client=96)
SECOND = Traffic(Counter(hidden=256, mask=48), between_workers=304, to_client=2048, from_client=112)


def judge(**changes):
    steps = [FIRST, dataclasses.replace(SECOND, **changes)]
    require_caches_stay(steps, batch=1, logit_bytes=2048, masks=1)


def test_the_mask_may_grow():
    judge()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"edges": Counter(hidden=272, mask=48), "between_workers": 320}, "hidden grew by 16"),
        ({"between_workers": 1304}, "forwarded 1000 bytes"),
        ({"to_client": 4096}, "sent 4096 bytes here"),
        ({"from_client": 352}, "feeds grew by 128"),
        ({"edges": Counter(), "between_workers": 0}, "nothing crossed"),
    ],
)
def test_nothing_else_may(changes, cause):
    with pytest.raises(MismatchError, match=cause):
        judge(**changes)
