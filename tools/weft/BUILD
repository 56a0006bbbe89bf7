cc_library(
    name = "interrupt",
    srcs = ["interrupt.cc"],
    hdrs = ["interrupt.h"],
    visibility = [":__subpackages__"],
    deps = ["//core:tensorweft"],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    visibility = [":__subpackages__"],
    deps = [
        "@conda//:abseil",
        "@conda//:protobuf",
    ],
)

cc_library(
    name = "arguments",
    srcs = [
        "arguments.cc",
        "flag_values.cc",
        "flag_values.h",
        "flags.cc",
        "flags.h",
    ],
    hdrs = ["arguments.h"],
    visibility = [":__subpackages__"],
    deps = [
        ":text",
        "//core:tensorweft",
        "//core/session/launcher",
        "//tools/weft/job:host_file",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "cluster",
    srcs = ["cluster.cc"],
    hdrs = ["cluster.h"],
    visibility = [":__subpackages__"],
    deps = [
        ":arguments",
        "//core:tensorweft",
    ],
)

cc_library(
    name = "cli",
    srcs = [
        "bench.cc",
        "commands.cc",
        "conformance.cc",
        "data_set.cc",
        "elements.cc",
        "elements.h",
        "inputs.cc",
        "inputs.h",
        "json_report.cc",
        "load_display.cc",
        "progress.cc",
        "reconnection.cc",
        "reconnection.h",
        "steps.cc",
        "text_report.cc",
        "train.cc",
        "train.h",
        "training_job.cc",
        "training_job.h",
        "training_report.cc",
    ],
    hdrs = [
        "bench.h",
        "commands.h",
        "conformance.h",
        "data_set.h",
        "load_display.h",
        "progress.h",
        "report.h",
        "steps.h",
    ],
    deps = [
        ":arguments",
        ":cluster",
        ":interrupt",
        ":text",
        "//core:tensorweft",
        "//core/executor:device_registry",
        "//core/graph:onnx_export",
        "//core/session/group:join",
        "//core/session/launcher",
        "//core/session/progress",
        "//core/transport/conformance:processes",
        "//tools/weft/doctor",
        "//tools/weft/job",
        "//tools/weft/job:host_file",
        "//tools/weft/job:notes",
        "//tools/weft/launch",
        "//tools/weft/launch:port",
        "//tools/weft/metrics",
        "//tools/weft/picture",
        "//tools/weft/status",
        "//tools/weft/status:serve",
        "//tools/weft/trace",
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
        ":arguments",
        ":cli",
        ":interrupt",
        ":text",
        "//core:tensorweft",
    ],
)

cc_test(
    name = "cli_test",
    srcs = [
        "cli_test.cc",
        "picture_test.cc",
        "training_test.cc",
    ],
    deps = [
        ":arguments",
        ":cli",
        ":text",
        "//core/base:testing",
        "//tools/weft/picture",
        "@conda//:gtest_main",
    ],
)
