package(default_visibility = [
    "//core:__subpackages__",
    "//plugins/cuda:__subpackages__",
])

cc_library(
    name = "gradient_ops",
    hdrs = ["gradient_ops.h"],
)

cc_library(
    name = "gradients",
    srcs = [
        "activations.cc",
        "arithmetic.cc",
        "backward.cc",
        "backward.h",
        "broadcasting.cc",
        "broadcasting.h",
        "differentiate.cc",
        "movement.cc",
        "networks.cc",
        "products.cc",
        "products.h",
        "reductions.cc",
        "rules.h",
    ],
    hdrs = ["differentiate.h"],
    deps = [
        ":gradient_ops",
        "//core/base:status",
        "//core/graph",
        "//core/graph:emitter",
        "//core/graph/onnx:inference",
        "//core/graph/rewrite:fused_ops",
    ],
)
