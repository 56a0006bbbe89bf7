"""What a test needs to run the nccl plugin, in child processes too, on the NCCL and CUDA doubles."""

load("//plugins/cuda/double:defs.bzl", "CUDA_DOUBLE_DATA", "CUDA_DOUBLE_ENV")

_LIBRARY = "//plugins/nccl/double:libweft_nccl_double.so"

NCCL_DOUBLE_DATA = CUDA_DOUBLE_DATA + [_LIBRARY]

NCCL_DOUBLE_ENV = CUDA_DOUBLE_ENV | {"WEFT_NCCL_LIBRARY": "$(rootpath {})".format(_LIBRARY)}
