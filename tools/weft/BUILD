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
        "commands.cc",
        "conformance.cc",
        "flags.cc",
        "flags.h",
        "inputs.cc",
        "inputs.h",
        "json_report.cc",
        "steps.cc",
        "text.cc",
        "text_report.cc",
    ],
    hdrs = [
        "arguments.h",
        "commands.h",
        "conformance.h",
        "report.h",
        "steps.h",
        "text.h",
    ],
    deps = [
        ":interrupt",
        "//core:tensorweft",
        "//core/executor:device_registry",
        "//core/transport/conformance:processes",
        "//tools/weft/launch",
        "@conda//:abseil",
        "@conda//:json",
        "@conda//:protobuf",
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
    srcs = ["cli_test.cc"],
    deps = [
        ":cli",
        "//core/base:testing",
        "@conda//:gtest_main",
    ],
)
