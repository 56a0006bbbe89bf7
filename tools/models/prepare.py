"""Fetches models, and writes inputs-SIZE.npz and ONNX Runtime's expected-SIZE.npz beside each."""

import argparse

from tools.models import catalog, inputs, reference


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/models/prepare", description=__doc__)
    catalog.add_models_argument(parser, default=["published"])
    models = parser.parse_args().models
    catalog.fetch(models)
    for model in models:
        path = model.path()
        session = reference.Session(path)
        for size in inputs.Size:
            tensors = model.make_inputs(size)
            inputs.save(path.with_name(f"inputs-{size}.npz"), tensors)
            inputs.save(path.with_name(f"expected-{size}.npz"), session.run(tensors))
        print(path)


if __name__ == "__main__":
    main()
