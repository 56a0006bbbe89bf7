"""Compares Tensorweft's outputs with ONNX Runtime's, on published models or tiny versions of them.

Each model runs at two sizes: in one process, and on 2 and 4 workers over each transport. A decoder
with a cache also generates tokens on two workers, and must leave its cache where it is.
"""

import argparse
import functools
import importlib
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.models import catalog, compare, inputs, reference, weft
from tools.models.inputs import Size

SETUPS = [
    weft.Setup(),
    *(weft.Setup(workers, transport) for workers in (2, 4) for transport in ("shm", "grpc")),
]
QUICK_SETUPS = [weft.Setup(2, "shm")]


def _judge(case: str, measure: Callable[[], float], run_error: type[Exception]) -> bool:
    """Prints a line for the case, and returns whether it passed."""
    try:
        error = measure()
    except (compare.MismatchError, run_error) as failure:
        print(f"FAIL {case}: {failure}", flush=True)
        return False
    print(f"ok   {case}: off by {error:.1e}", flush=True)
    return True


def _check_file(
    program: Path,
    path: Path,
    feeds: inputs.Tensors,
    setups: list[weft.Setup],
    case: str,
    unrounded: Path | None = None,
) -> Iterator[bool]:
    expected = reference.Session(path).run(feeds)
    tolerance = compare.TOLERANCE
    if unrounded:
        # The runtimes may differ by as much as quantising has changed the outputs.
        exact = reference.Session(unrounded).run(feeds)
        tolerance = compare.require_match(exact, expected, tolerance=math.inf)
        case += f", within {tolerance:.1e}"

    def measure(setup: weft.Setup) -> float:
        outputs = weft.run(program, path, feeds, setup).outputs
        return compare.require_match(outputs, expected, tolerance)

    for setup in setups:
        where = " ".join(setup.flags()) or "in one process"
        yield _judge(f"{case}, {where}", functools.partial(measure, setup), weft.RunError)


def check_outputs(program: Path, model: catalog.Model, setups: list[weft.Setup]) -> Iterator[bool]:
    unrounded = model.unrounded.path() if model.unrounded else None
    for size in (Size.SMALL, Size.LARGE):
        feeds = model.make_inputs(size)
        case = f"{model.name}, {size}"
        yield from _check_file(program, model.path(), feeds, setups, case, unrounded)
        if unrounded:
            # It imports onnx, which must come after tensorweft.
            from tools.models import rounding

            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.onnx")
                feeds = rounding.isolate(model.path(), feeds, path)
                # Its parts are not joined, so there may be nothing for a transport to carry.
                yield from _check_file(program, path, feeds, [weft.Setup(2)], f"{case}, isolated")


def check_generation(model: catalog.Model, first: catalog.Model) -> Iterator[bool]:
    # The package is not on the path until it has been built.
    import tensorweft as tw
    from tools.models import generation, layers

    paths = first.path(), model.path()
    cuts: dict[str, dict[str, int] | None] = {"the planner's cut": None}
    masks = 1
    if first is model:
        prompts = generation.prompts(model.path())
        cuts |= {f"{i} layers first": pins for i, pins in enumerate(layers.cuts(model.path()), 1)}
    else:
        prompts = [generation.Prompt("a padded source", first.make_inputs(Size.LARGE))]
        # T5 adds a bias for each head to its mask.
        masks = int(inputs.signature(model.path())["past_key_values.0.decoder.key"][1][1])
    expected = generation.expect(*paths, prompts)

    with tw.Cluster.local(2, threads=1, connect_timeout=60, peer_timeout=60) as cluster:

        def measure(pins: dict[str, int] | None) -> float:
            decoder = generation.Decoder(cluster, *paths, pins)
            return max(
                decoder.check(prompt, logits, masks)
                for prompt, logits in zip(prompts, expected, strict=True)
            )

        for name, pins in cuts.items():
            case = f"{model.name}, greedy, {name}"
            yield _judge(case, functools.partial(measure, pins), tw.Error)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/models/check", description=__doc__)
    catalog.add_models_argument(parser, default=["published"])
    weft.add_program_argument(parser)
    parser.add_argument(
        "--package", type=Path, help="the folder of the Python package (default: build it)"
    )
    parser.add_argument("--quick", action="store_true", help="only on 2 workers, over shm")
    args = parser.parse_args()

    program = args.weft or weft.build()
    decoders = {model: model.first_step for model in args.models if model.first_step}
    if decoders:
        sys.path.insert(0, str(args.package or weft.build("//python:package")))
        # As built, it shares symbols with onnx, and must be loaded first.
        importlib.import_module("tensorweft")
    catalog.fetch([*args.models, *decoders.values()])

    verdicts: list[bool] = []
    for model in args.models:
        verdicts += check_outputs(program, model, QUICK_SETUPS if args.quick else SETUPS)
        if model in decoders:
            verdicts += check_generation(model, decoders[model])
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
