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

# The rules are tested here too, as that takes kernels, which //core/graph may not depend on.
cc_test(
    name = "gradients_test",
    srcs = [
        "differentiate_test.cc",
        "kernels_test.cc",
        "networks_test.cc",
        "rule_cases.cc",
        "rule_cases.h",
        "rules_test.cc",
    ],
    deps = [
        "//core/base:threads",
        "//core/executor:evaluate",
        "//core/graph",
        "//core/graph:emitter",
        "//core/graph/gradients",
        "//core/graph/gradients:gradient_ops",
        "//core/graph/rewrite:optimize",
        "//core/kernels",
        "//core/kernels:testing",
        "@conda//:gtest_main",
    ],
)
