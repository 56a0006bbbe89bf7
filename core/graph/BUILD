package(default_visibility = [
    "//core:__pkg__",
    "//core/executor:__subpackages__",
    "//core/graph:__subpackages__",
    "//core/kernels:__subpackages__",
    "//core/session:__subpackages__",
    "//core/training:__subpackages__",
    "//plugins/cuda:__subpackages__",
    "//tools/fuzz:__pkg__",
])

cc_library(
    name = "graph",
    srcs = [
        "attributes.cc",
        "graph.cc",
        "value_info.cc",
        "weight.cc",
    ],
    hdrs = [
        "attributes.h",
        "graph.h",
        "plan.h",
        "value_info.h",
        "weight.h",
    ],
    deps = [
        "//core/base:file",
        "//core/base:status",
        "//core/tensor",
    ],
)

cc_library(
    name = "graph_limits",
    hdrs = ["graph_limits.h"],
)

cc_library(
    name = "collective_ops",
    srcs = ["collective_ops.cc"],
    hdrs = ["collective_ops.h"],
    deps = [":graph"],
)

cc_library(
    name = "dropout",
    srcs = ["dropout.cc"],
    hdrs = ["dropout.h"],
    deps = [":graph"],
)

cc_library(
    name = "emitter",
    srcs = ["emitter.cc"],
    hdrs = ["emitter.h"],
    deps = [
        ":graph",
        "//core/graph/onnx:inference",
    ],
)

cc_library(
    name = "subgraphs",
    srcs = ["subgraphs.cc"],
    hdrs = ["subgraphs.h"],
    deps = [
        ":graph",
        "//core/base:status",
    ],
)

cc_library(
    name = "type_check",
    hdrs = ["type_check.h"],
    deps = [":graph"],
)

cc_library(
    name = "onnx_import",
    srcs = ["onnx_import.cc"],
    hdrs = ["onnx_import.h"],
    deps = [
        ":graph",
        ":graph_limits",
        ":type_check",
        "//core/base:file",
        "//core/base:size_limits",
        "//core/base:status",
        "//core/graph/onnx:inference",
        "//core/graph/onnx:reader",
        "@conda//:onnx",
    ],
)

cc_library(
    name = "onnx_export",
    srcs = ["onnx_export.cc"],
    hdrs = ["onnx_export.h"],
    visibility = [
        "//core/training:__pkg__",
        "//tools/weft:__pkg__",
    ],
    deps = [
        "//core/base:file",
        "//core/base:status",
        "//core/base:units",
        "//core/graph/onnx:reader",
        "//core/tensor/io:atomic_file",
        "@conda//:onnx",
    ],
)

cc_library(
    name = "test_models",
    testonly = True,
    hdrs = ["test_models.h"],
    deps = [
        "@conda//:gtest",
        "@conda//:onnx",
    ],
)

cc_library(
    name = "graph_codec",
    srcs = ["graph_codec.cc"],
    hdrs = ["graph_codec.h"],
    deps = [
        ":graph",
        ":graph_limits",
        ":subgraphs",
        "//core/base:size_limits",
        "//core/base:status",
    ],
)

cc_library(
    name = "planner",
    srcs = ["planner.cc"],
    hdrs = ["planner.h"],
    deps = [
        ":graph",
        "//core/base:status",
        "//core/base:units",
        "//core/graph/placement",
    ],
)

cc_library(
    name = "test_graphs",
    testonly = True,
    srcs = ["test_graphs.cc"],
    hdrs = ["test_graphs.h"],
    visibility = ["//tools/fuzz:__pkg__"],
    deps = [":graph"],
)

cc_test(
    name = "onnx_import_test",
    srcs = [
        "graph_limits_test.cc",
        "onnx_import_file_test.cc",
        "onnx_import_test.cc",
        "test_models.h",
    ],
    deps = [
        ":graph_codec",
        ":onnx_import",
        ":planner",
        ":test_graphs",
        "//core/base:file",
        "//core/base:testing",
        "//core/base:units",
        "//core/graph/rewrite:optimize",
        "@conda//:gtest_main",
        "@conda//:onnx",
    ],
)

cc_test(
    name = "planner_test",
    srcs = [
        "planner_cache_test.cc",
        "planner_property_test.cc",
        "planner_test.cc",
    ],
    deps = [
        ":onnx_import",
        ":planner",
        ":test_graphs",
        "//core/base:testing",
        "//core/base:units",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "graph_codec_test",
    srcs = ["graph_codec_test.cc"],
    deps = [
        ":graph_codec",
        ":subgraphs",
        ":test_graphs",
        "//core/base:testing",
        "@conda//:gtest_main",
    ],
)
