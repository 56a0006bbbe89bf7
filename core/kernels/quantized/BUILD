load("//core/kernels/dnn:copts.bzl", "VECTOR_COPTS")

cc_library(
    name = "quantized",
    srcs = [
        "block_weights.cc",
        "block_weights.h",
        "conversions.cc",
        "families.h",
        "integer_conv.cc",
        "integer_matmul.cc",
        "matmul_nbits.cc",
        "operands.cc",
        "operands.h",
        "packed_matrices.cc",
        "register.cc",
    ],
    hdrs = [
        "packed_matrices.h",
        "register.h",
    ],
    copts = VECTOR_COPTS,
    visibility = ["//core/kernels:__subpackages__"],
    deps = [
        "//core/base:threads",
        "//core/executor:kernel",
        "//core/graph/rewrite:fused_ops",
        "//core/kernels:families",
        "//core/kernels:loops",
        "//core/kernels:product_shape",
        "//core/kernels:support",
        "//core/kernels/dnn",
        "//core/kernels/dnn:rows",
        "//core/tensor",
    ],
)

cc_test(
    name = "quantized_test",
    srcs = ["quantized_test.cc"],
    deps = [
        ":quantized",
        "//core/base:threads",
        "//core/graph/rewrite:optimize",
        "//core/kernels/dnn:testing",
        "@conda//:gtest_main",
    ],
)
