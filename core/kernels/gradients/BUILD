load("//core/kernels/dnn:copts.bzl", "VECTOR_COPTS")

cc_library(
    name = "gradients",
    srcs = [
        "conv.cc",
        "families.cc",
        "families.h",
        "pooling.cc",
        "rows.cc",
        "scatter.cc",
    ],
    hdrs = ["register.h"],
    copts = VECTOR_COPTS,
    visibility = ["//core/kernels:__pkg__"],
    deps = [
        "//core/base:threads",
        "//core/executor:kernel",
        "//core/graph",
        "//core/graph/gradients:gradient_ops",
        "//core/kernels:families",
        "//core/kernels:loops",
        "//core/kernels:support",
        "//core/kernels/dnn",
        "//core/kernels/dnn:rows",
        "@conda//:onednn",
    ],
)

cc_library(
    name = "tests",
    testonly = True,
    srcs = ["kernels_test.cc"],
    # They share a binary with the rules' tests, which link the same libraries.
    visibility = ["//core/graph/gradients:__pkg__"],
    deps = [
        "//core/base:threads",
        "//core/graph",
        "//core/graph/gradients:gradient_ops",
        "//core/kernels:testing",
    ],
    alwayslink = True,
)
