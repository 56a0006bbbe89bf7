load("@cuda//:defs.bzl", "cuda_fatbin")

package(default_visibility = ["//plugins/cuda:__subpackages__"])

HEADERS = [
    "catalog.h",
    "elementwise.h",
    "memory.h",
    "movement.h",
    "rows.h",
    "scalar_math.h",
    "threads.h",
]

cc_library(
    name = "device_code",
    hdrs = HEADERS,
)

cuda_fatbin(
    name = "kernels",
    src = "kernels.cu",
    hdrs = HEADERS,
)

cc_library(
    name = "fatbin",
    srcs = ["fatbin.cc"],
    hdrs = ["fatbin.h"],
    additional_compiler_inputs = [":kernels"],
    copts = ["-DWEFT_FATBIN_PATH=\\\"$(location :kernels)\\\""],
)
