"""What a test and its child processes need to run the nccl plugin on the doubles."""

load("//plugins/cuda/double:defs.bzl", "CUDA_DOUBLE_DATA", "CUDA_DOUBLE_ENV")

_LIBRARY = "//plugins/nccl/double:libweft_nccl_double.so"

NCCL_DOUBLE_DATA = CUDA_DOUBLE_DATA + [_LIBRARY]

NCCL_DOUBLE_ENV = CUDA_DOUBLE_ENV | {"WEFT_NCCL_LIBRARY": "$(rootpath {})".format(_LIBRARY)}
