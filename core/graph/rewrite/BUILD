package(default_visibility = [
    "//core:__subpackages__",
    "//plugins/cuda:__subpackages__",
    "//tools/fuzz:__pkg__",
])

cc_library(
    name = "fused_ops",
    hdrs = ["fused_ops.h"],
)

cc_library(
    name = "optimize",
    srcs = [
        "attention.cc",
        "batch_norm.cc",
        "channels_last.cc",
        "common_subexpressions.cc",
        "constant_folding.cc",
        "dead_code.cc",
        "editor.cc",
        "editor.h",
        "epilogues.cc",
        "gelu.cc",
        "layer_norm.cc",
        "optimize.cc",
        "passes.h",
        "product_weights.cc",
        "quantized.cc",
    ],
    hdrs = ["optimize.h"],
    deps = [
        ":fused_ops",
        "//core/base:status",
        "//core/graph",
        "//core/graph:subgraphs",
    ],
)

cc_test(
    name = "optimize_test",
    srcs = ["optimize_test.cc"],
    deps = [
        ":optimize",
        "//core/base:testing",
        "@conda//:gtest_main",
    ],
)
