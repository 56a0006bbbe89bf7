cc_library(
    name = "rows",
    srcs = ["rows.cc"],
    hdrs = [
        "activation.h",
        "rows.h",
    ],
    # These let the compiler vectorise the loops, and keep NaN and infinity as they are.
    copts = [
        "-ffp-contract=fast",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-fopenmp-simd",
    ],
)

cc_library(
    name = "dnn",
    srcs = [
        "attention.cc",
        "conv.cc",
        "families.cc",
        "families.h",
        "matmul.cc",
        "normalization.cc",
        "onednn.cc",
        "onednn.h",
        "pooling.cc",
        "product.cc",
        "product.h",
        "softmax.h",
        "strided.cc",
        "strided.h",
        "window.cc",
        "window.h",
    ],
    hdrs = ["register.h"],
    visibility = ["//core/kernels:__subpackages__"],
    deps = [
        ":rows",
        "//core/base:status",
        "//core/base:threads",
        "//core/executor:kernel",
        "//core/graph",
        "//core/graph/rewrite:fused_ops",
        "//core/kernels:product_shape",
        "//core/kernels:support",
        "//core/tensor",
        "@conda//:onednn",
    ],
)

cc_test(
    name = "dnn_test",
    srcs = [
        "fusion_test.cc",
        "kernels_test.cc",
        "testing.h",
    ],
    deps = [
        "//core/base:threads",
        "//core/executor:evaluate",
        "//core/executor:scheduler",
        "//core/graph/rewrite:optimize",
        "//core/kernels",
        "//core/kernels:testing",
        "@conda//:gtest_main",
    ],
)
