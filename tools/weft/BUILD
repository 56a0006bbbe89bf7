cc_library(
    name = "interrupt",
    srcs = ["interrupt.cc"],
    hdrs = ["interrupt.h"],
    visibility = [":__subpackages__"],
    deps = ["//core:tensorweft"],
)

cc_library(
    name = "cli",
    srcs = [
        "arguments.cc",
        "bench.cc",
        "cluster.cc",
        "cluster.h",
        "commands.cc",
        "conformance.cc",
        "data_set.cc",
        "elements.cc",
        "elements.h",
        "flag_values.cc",
        "flag_values.h",
        "flags.cc",
        "flags.h",
        "inputs.cc",
        "inputs.h",
        "json_report.cc",
        "progress.cc",
        "reconnection.cc",
        "reconnection.h",
        "steps.cc",
        "text.cc",
        "text_report.cc",
        "train.cc",
        "train.h",
        "training_job.cc",
        "training_job.h",
        "training_report.cc",
    ],
    hdrs = [
        "arguments.h",
        "bench.h",
        "commands.h",
        "conformance.h",
        "data_set.h",
        "progress.h",
        "report.h",
        "steps.h",
        "text.h",
    ],
    deps = [
        ":interrupt",
        "//core:tensorweft",
        "//core/executor:device_registry",
        "//core/graph:onnx_export",
        "//core/transport/conformance:processes",
        "//tools/weft/launch",
        "//tools/weft/launch:port",
        "@conda//:abseil",
        "@conda//:json",
        "@conda//:protobuf",
        "@conda//:zlib",
    ],
)

cc_binary(
    name = "weft",
    srcs = ["main.cc"],
    data = ["//plugins"],
    visibility = ["//visibility:public"],
    deps = [
        ":cli",
        "//core:tensorweft",
    ],
)

cc_test(
    name = "cli_test",
    srcs = [
        "cli_test.cc",
        "training_test.cc",
    ],
    deps = [
        ":cli",
        "//core/base:testing",
        "@conda//:gtest_main",
    ],
)
