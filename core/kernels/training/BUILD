cc_library(
    name = "ops",
    hdrs = ["ops.h"],
    visibility = ["//core/training:__subpackages__"],
    deps = ["//core/executor:kernel"],
)

cc_library(
    name = "loops",
    srcs = ["loops.cc"],
    hdrs = ["loops.h"],
    # With no fused multiply-add, replicas on different processors update to the same bits.
    copts = [
        "-O3",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fopenmp-simd",
    ],
    deps = [
        ":ops",
        "//core/kernels/dnn:rows",
    ],
)

cc_library(
    name = "training",
    srcs = [
        "define.h",
        "losses.cc",
        "updates.cc",
    ],
    hdrs = ["ops.h"],
    visibility = ["//core/kernels:__pkg__"],
    deps = [
        ":loops",
        "//core/base:threads",
        "//core/kernels:float_loops",
        "//core/kernels:support",
        "//core/kernels/dnn:rows",
    ],
)
