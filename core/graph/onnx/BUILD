package(default_visibility = ["//core/graph:__subpackages__"])

cc_library(
    name = "inference",
    srcs = [
        "body_inference.cc",
        "inference.cc",
        "schema.cc",
        "vendor_ops.cc",
    ],
    hdrs = [
        "body_inference.h",
        "facts.h",
        "inference.h",
        "schema.h",
        "vendor_ops.h",
    ],
    deps = [
        "//core/base:status",
        "//core/graph",
        "//core/graph:collective_ops",
        "//core/graph:subgraphs",
        "//core/tensor",
        "@conda//:onnx",
    ],
)

cc_library(
    name = "reader",
    srcs = [
        "assembler.cc",
        "assembler_bodies.cc",
        "assembler_functions.cc",
        "assembler_limits.cc",
        "assembler_sequences.cc",
        "module_path.cc",
        "node_order.cc",
        "old_opsets.cc",
        "skeleton.cc",
        "tensor_reader.cc",
        "unsupported.cc",
    ],
    hdrs = [
        "assembler.h",
        "budget.h",
        "module_path.h",
        "node_order.h",
        "old_opsets.h",
        "skeleton.h",
        "tensor_reader.h",
        "unsupported.h",
    ],
    deps = [
        ":inference",
        "//core/base:file",
        "//core/base:size_limits",
        "//core/base:status",
        "//core/base:units",
        "//core/graph",
        "//core/graph:collective_ops",
        "//core/graph:dropout",
        "//core/graph:graph_limits",
        "//core/graph:subgraphs",
        "//core/graph:type_check",
        "@conda//:onnx",
    ],
)
