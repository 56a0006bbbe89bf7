package(default_visibility = ["//core/graph:__subpackages__"])

cc_library(
    name = "inference",
    srcs = [
        "inference.cc",
        "schema.cc",
    ],
    hdrs = [
        "facts.h",
        "inference.h",
        "schema.h",
    ],
    deps = [
        "//core/base:status",
        "//core/graph",
        "//core/graph:collective_ops",
        "//core/tensor",
        "@conda//:onnx",
    ],
)

cc_library(
    name = "reader",
    srcs = [
        "assembler.cc",
        "module_path.cc",
        "skeleton.cc",
        "tensor_reader.cc",
    ],
    hdrs = [
        "assembler.h",
        "module_path.h",
        "skeleton.h",
        "tensor_reader.h",
    ],
    deps = [
        ":inference",
        "//core/base:file",
        "//core/base:status",
        "//core/base:units",
        "//core/graph",
        "@conda//:onnx",
    ],
)
