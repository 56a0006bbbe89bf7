"""What a test needs to run the plugins, and its child processes, on the CUDA double."""

_LIBRARY = "//plugins/cuda/double:libweft_cuda_double.so"

CUDA_DOUBLE_DATA = [_LIBRARY]

CUDA_DOUBLE_ENV = {
    "WEFT_CUDA_BLAS_LIBRARY": "$(rootpath {})".format(_LIBRARY),
    "WEFT_CUDA_RUNTIME_LIBRARY": "$(rootpath {})".format(_LIBRARY),
}
