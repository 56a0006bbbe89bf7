"""Builds an archive that checks a GPU machine, which needs no checkout, compiler or Python."""

import argparse
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx

from tools.packaging import notices, relocate, speed_model, workspace
from tools.packaging.workspace import PackagingError

NAME = "tensorweft-gpu-check"
MAX_BYTES = 50 << 20

# Each file in the bundle, and the target that builds it.
_TARGETS = {
    "weft": "//tools/weft:weft",
    "check-kernels": "//plugins/cuda:check",
    "plugins/libweft-device-cuda.so": "//plugins/cuda:libweft-device-cuda.so",
    **{
        f"plugins/libweft_{name}.so": f"//plugins/{name}:libweft_{name}.so"
        for name in ("gdr", "grpc", "nccl", "shm", "tcp")
    },
}


def lay_out(built: Path, folder: Path) -> None:
    """Fills `folder` from the bazel-bin at `built`."""
    for name, target in _TARGETS.items():
        relocate.copy(built / target.removeprefix("//").replace(":", "/"), folder / name)
    toolchain = workspace.toolchain()
    relocated = relocate.relocate(folder, toolchain)
    notices.write(folder / "licenses", toolchain, relocated.libraries)

    script = folder / "check"
    relocate.copy(Path(__file__).with_name("check_gpu.sh"), script)
    script.chmod(0o755)
    models = folder / "models"
    models.mkdir()
    onnx.save(speed_model.encoder(), models / "encoder.onnx")
    onnx.save(speed_model.comparison(), models / "comparison.onnx")
    np.save(models / "x.npy", speed_model.encoder_input())


def pack(folder: Path, output: Path, max_bytes: int = MAX_BYTES) -> None:
    """Writes `output` only if the archive is smaller than `max_bytes`."""
    with tempfile.TemporaryDirectory(prefix="tensorweft-") as scratch:
        packed = Path(scratch, "packed")
        with tarfile.open(packed, "w:gz", compresslevel=6) as archive:
            archive.add(folder, NAME, filter=workspace.without_owner)
        size = packed.stat().st_size
        if size >= max_bytes:
            raise PackagingError(f"the bundle has {size} bytes, and must stay under {max_bytes}")
        relocate.copy(packed, output)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/packaging/gpu_bundle", description=__doc__)
    parser.add_argument(
        "output", nargs="?", type=Path, default=Path(f"{NAME}.tar.gz"), help="default: %(default)s"
    )
    output = parser.parse_args().output
    try:
        built = workspace.build(list(_TARGETS.values()))
        with tempfile.TemporaryDirectory(prefix="tensorweft-") as scratch:
            lay_out(built, Path(scratch, NAME))
            pack(Path(scratch, NAME), output)
    except (PackagingError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {output} ({output.stat().st_size / (1 << 20):.1f} MiB). On the GPU machine, run:")
    print(f"  tar xf {output.name} && {NAME}/check")


if __name__ == "__main__":
    main()
