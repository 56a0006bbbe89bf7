"""What is compared with what, and the most that our time may be as a share of the peer's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tools.bench.launch import Side
from tools.bench.sides.timing import ALL_REDUCES, HANDOVER, TRANSFERS, size_name


@dataclass(frozen=True)
class Line:
    work: str
    case: str  # As both sides report it.
    ours: Side
    peer: Side
    target: float
    native: Side | None = None  # The same work as ours, from C++.


@dataclass(frozen=True)
class Suite:
    lines: list[Line]
    # Sides whose figures are shown as they are, with no peer.
    alone: tuple[Side, ...] = ()
    # Models of the catalog that must be there before the network is gone.
    models: tuple[str, ...] = ()

    @property
    def sides(self) -> list[Side]:
        compared = (side for line in self.lines for side in (line.ours, line.peer, line.native))
        return list(dict.fromkeys([*filter(None, compared), *self.alone]))


def _lines(
    work: str, ours: Side, peer: Side, targets: Mapping[str, float], native: Side | None = None
) -> list[Line]:
    return [Line(work, case, ours, peer, target, native) for case, target in targets.items()]


def _by_size(sizes: Iterable[int], *targets: float) -> dict[str, float]:
    """The last target holds for all larger sizes."""
    return {size_name(size): targets[min(i, len(targets) - 1)] for i, size in enumerate(sizes)}


def _weft(work: str, transport: str, ranks: int = 2) -> Side:
    return Side(f"Tensorweft {transport}", "peers", ("ranks", "weft", work, transport), ranks)


def _mpi(work: str, layer: str) -> Side:
    name = "Open MPI TCP" if layer == "tcp" else "Open MPI shared memory"
    return Side(name, "peers", ("ranks", "mpi", work), 2, mpi_layer=layer)


def _gloo(work: str, ranks: int = 2) -> Side:
    return Side("Gloo", "peers", ("ranks", "gloo", work), ranks)


def _native(transport: str, field: str) -> Side:
    return Side("weft bench", "peers", ("native", transport, field), 2)


def _transfers() -> Suite:
    def lines(transport: str, peer: Side, *targets: float) -> list[Line]:
        ours, native = _weft("transfer", transport), _native(transport, "one_way_us")
        return _lines(f"`{transport}`", ours, peer, _by_size(TRANSFERS, *targets), native)

    return Suite(
        [
            *lines("shm", _mpi("transfer", "sm"), 1.25, 1, 1, 0.8),
            *lines("tcp", _mpi("transfer", "tcp"), 1.25),
            *lines("tcp", _gloo("transfer"), 1),
            *lines("grpc", Side("TensorFlow gRPC", "tensorflow", ("tensorflow_tasks",), 2), 0.5, 1),
        ]
    )


def _handover() -> Suite:
    ours = Side("Tensorweft", "reference", ("edge",))
    return Suite(_lines("An edge", ours, _mpi("handover", "sm"), _by_size([HANDOVER], 0.5)))


def _all_reduce() -> Suite:
    work, native = "all-reduce", _native("shm", "all_reduce_us")
    targets = _by_size(ALL_REDUCES, 1.5, 0.9)
    return Suite(
        _lines("2 ranks", _weft(work, "shm"), _mpi(work, "sm"), targets, native)
        + _lines("8 ranks", _weft(work, "shm", 8), _gloo(work, 8), _by_size(ALL_REDUCES, 1))
    )


def _inference(runtime: str, *arguments: object) -> Side:
    name = "Tensorweft" if runtime == "weft" else "ONNX Runtime"
    return Side(name, "reference", ("inference", runtime, *map(str, arguments)))


def _against_onnxruntime(
    title: str, work: str, threads: int, targets: Mapping[str, float], workers: int = 0
) -> list[Line]:
    ours = _inference("weft", work, threads, workers)
    return _lines(title, ours, _inference("onnxruntime", work, threads), targets)


def _models() -> Suite:
    targets = dict.fromkeys(["ResNet-50", "MiniLM", "GPT-2"], 1.1)
    alone = Side("Tensorweft, 1 worker", "reference", ("inference", "weft", "stream", "1", "1"))
    stages = _inference("weft", "stream", 1, 2)
    return Suite(
        [
            *_against_onnxruntime("1,000 Adds, rewrites off", "chain", 1, {"a node": 0.3}),
            *_against_onnxruntime("1 thread", "models", 1, targets),
            *_against_onnxruntime("2 threads", "models", 2, targets),
            *_lines("GPT-2 streamed through 2 stages", stages, alone, {"a request": 0.6}),
        ],
        models=("resnet50-dynamo", "minilm", "gpt2-dynamo"),
    )


def _generation() -> Suite:
    targets = dict.fromkeys(["16 past tokens", "1,000 past tokens"], 1.1)
    return Suite(
        _against_onnxruntime("1 worker", "tokens", 1, targets, workers=1)
        + _against_onnxruntime("2 workers", "tokens", 1, targets, workers=2),
        models=("gpt2-cached-legacy",),
    )


def _training() -> Suite:
    def sides(work: str, peer: str) -> tuple[Side, Side]:
        ours = Side("Tensorweft", "reference", ("training", work))
        return ours, Side(peer, "peers", ("pytorch", work), 2)

    return Suite(
        _lines("2 replicas", *sides("replicas", "PyTorch DDP"), {"step": 0.75})
        + _lines("Autograd over 2 workers", *sides("autograd", "PyTorch RPC"), {"pass": 0.33})
    )


def _scale() -> Suite:
    ours = Side("Tensorweft", "reference", ("start",))
    peer = Side("PyTorch with Gloo", "peers", ("pytorch", "start"), 2)
    return Suite(
        _lines("From launch, 2 workers", ours, peer, {"first result": 0.15}),
        alone=(Side("Tensorweft", "reference", ("scale",)),),
    )


SUITES = {
    "transfers": _transfers(),
    "handover": _handover(),
    "all-reduce": _all_reduce(),
    "models": _models(),
    "generation": _generation(),
    "training": _training(),
    "scale": _scale(),
}
