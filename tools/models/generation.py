"""Checks greedy decoding on two workers: its tokens, and the bytes that it moves."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensorweft as tw
from tools.models import inputs, reference
from tools.models.compare import MismatchError, require_match
from tools.models.traffic import Traffic, require_caches_stay

_STEPS = 6

# Runs a step, and returns the last position's logits and the outputs by name.
type Step = Callable[[dict[str, Any]], tuple[Any, dict[str, Any]]]


@dataclasses.dataclass(frozen=True)
class Prompt:
    name: str
    feeds: inputs.Tensors


def prompts(model: Path) -> list[Prompt]:
    """A lone prompt and a left-padded batch, each with an empty cache."""
    result = []
    for name, lengths in (("one prompt", [5]), ("a left-padded batch", [7, 1, 4])):
        width = max(lengths)
        mask = (np.arange(width) >= width - np.array(lengths)[:, np.newaxis]).astype(np.int64)
        feeds = {
            "input_ids": np.random.default_rng(0).integers(256, 512, mask.shape) * mask,
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0),
        }
        for cache, (dtype, shape) in inputs.signature(model).items():
            if cache not in feeds:
                feeds[cache] = np.zeros((len(lengths), int(shape[1]), 0, int(shape[3])), dtype)
        result.append(Prompt(name, feeds))
    return result


def _decode(first: Step, later: Step, prompt: Prompt) -> Iterator[Any]:
    """Yields each step's logits. The cross-attention's cache is the first step's throughout."""
    feeds: dict[str, Any] = dict(prompt.feeds)
    for step in [first] + [later] * (_STEPS - 1):
        logits, outputs = step(feeds)
        yield logits
        feeds.pop("encoder_hidden_states", None)
        feeds["input_ids"] = logits.argmax(axis=-1, keepdims=True)
        if "position_ids" in feeds:
            feeds["position_ids"] = feeds["position_ids"][:, -1:] + 1
            feeds["attention_mask"] = np.pad(feeds["attention_mask"], ((0, 0), (0, 1)), "edge")
        for name, value in outputs.items():
            cache = name.replace("present", "past_key_values")
            if cache != name and (".encoder." not in name or cache not in feeds):
                feeds[cache] = value


def _reference_step(model: Path) -> Step:
    session = reference.Session(model)

    def step(feeds: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        outputs = session.run(feeds)
        return outputs["logits"][:, -1], outputs

    return step


def expect(first: Path, later: Path, cases: list[Prompt]) -> list[list[Any]]:
    """ONNX Runtime's logits, for each prompt and step."""
    steps = {model: _reference_step(model) for model in {first, later}}
    return [list(_decode(steps[first], steps[later], prompt)) for prompt in cases]


class Decoder:
    """A model for the first step and one for the later steps, which may be the same."""

    def __init__(
        self, cluster: tw.Cluster, first: Path, later: Path, pins: dict[str, int] | None = None
    ) -> None:
        self._cluster = cluster
        self._later = tw.Session(later, cluster, pins=pins)
        # All on one worker, so that some of its caches are not where the other model reads them.
        self._first = self._later if first == later else tw.Session(first, cluster, pins={"*": 0})

    def check(self, prompt: Prompt, expected: list[Any], masks: int) -> float:
        """Returns the worst error in the logits, or raises MismatchError."""
        worst = 0.0
        totals = []
        steps = _decode(self._step(self._first), self._step(self._later), prompt)
        for number, (got, want) in enumerate(zip(steps, expected, strict=True)):
            tokens, right = got.argmax(axis=-1).tolist(), want.argmax(axis=-1).tolist()
            if tokens != right:
                raise MismatchError(f"step {number} chose {tokens}, not {right}")
            worst = max(worst, require_match({"logits": got}, {"logits": want}))
            totals.append(self._traffic())
        # The second step may take over the caches of another model.
        settled = totals if self._first is self._later else totals[1:]
        moved = [after - before for before, after in itertools.pairwise(settled)]
        require_caches_stay(moved, len(expected[0]), expected[0].nbytes, masks)
        return worst

    @staticmethod
    def _step(session: tw.Session) -> Step:
        names = [output.name for output in session.get_outputs()]

        def step(feeds: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            outputs = dict(zip(names, session.run_async(None, feeds), strict=True))
            return outputs["logits"][:, -1].numpy(), outputs

        return step

    def _traffic(self) -> Traffic:
        edges: collections.Counter[str] = collections.Counter()
        for edge in self._later.edge_stats():
            edges[edge.value] += edge.bytes
        peers = [peer for worker in self._cluster.stats() for peer in worker.peers]
        client = [peer for peer in peers if peer.peer < 0]
        return Traffic(
            edges,
            sum(peer.bytes_sent for peer in peers if peer.peer >= 0),
            sum(peer.bytes_sent for peer in client),
            sum(peer.bytes_copied + peer.bytes_adopted for peer in client),
        )
