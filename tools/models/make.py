"""Makes models of the catalog, in the export environment.

One process makes many, as importing PyTorch takes longer than exporting a tiny model.
"""

import logging
import shutil
import sys
import warnings
from pathlib import Path

import huggingface_hub

from examples.exporting.files import staged
from tools.models import catalog


def _make(source: catalog.Source, path: Path) -> None:
    # The imports are slow, so each is made only if it is needed.
    match source:
        case catalog.Download(repository, file):
            # A copy, since a worker follows no link that leaves the model's folder.
            with staged(path) as copy:
                shutil.copyfile(huggingface_hub.hf_hub_download(repository, file), copy)
        case catalog.Export(recipe, exporter, tiny):
            from examples.exporting.recipe import export
            from examples.exporting.recipes import RECIPES

            export(RECIPES[recipe](tiny), path, dynamo=exporter == "dynamo")
        case catalog.Compression(original, step):
            from tools.models.compress import STEPS

            with staged(path) as result:
                STEPS[step](_provide(original), result)


def _provide(model: catalog.Model) -> Path:
    if not model.file.exists():
        print(f"making {model.name} in {model.file.parent}", file=sys.stderr)
        _make(model.source, model.file)
    return model.file


def main() -> None:
    # The exporters warn of much that the comparison with PyTorch then settles.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in sys.argv[1:]:
        _provide(catalog.MODELS[name])


if __name__ == "__main__":
    main()
