package(default_visibility = [
    "//plugins/cuda:__subpackages__",
    "//plugins/nccl:__subpackages__",
])

cc_library(
    name = "library",
    srcs = ["library.cc"],
    hdrs = ["library.h"],
    linkopts = ["-ldl"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "runtime",
    srcs = ["runtime.cc"],
    hdrs = ["runtime.h"],
    deps = [
        ":library",
        "@cuda//:headers",
    ],
)

cc_library(
    name = "blas",
    hdrs = ["blas.h"],
    deps = [
        ":library",
        "@cuda//:headers",
    ],
)
