"""Exports a vision, text or speech model to ONNX, with its published weights.

    tools/toolchain/run export python examples/export_models.py gpt2-cached gpt2/model.onnx

The weights come from huggingface.co, but for llama's, which are random. The batch size and the
lengths stay symbolic. A model is written only if ONNX Runtime gets PyTorch's answer from it.
"""

import argparse
from pathlib import Path

from examples.exporting.recipe import export
from examples.exporting.recipes import RECIPES


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("output", type=Path, help="the file to write; weights may go beside it")
    parser.add_argument(
        "--exporter",
        choices=["dynamo", "legacy"],
        default="dynamo",
        help="torch.export (the default), or the older exporter, which traces to TorchScript",
    )
    parser.add_argument(
        "--tiny", action="store_true", help="a few narrow layers with random weights; no download"
    )
    args = parser.parse_args()
    export(RECIPES[args.model](args.tiny), args.output, dynamo=args.exporter == "dynamo")


if __name__ == "__main__":
    main()
