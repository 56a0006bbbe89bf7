load("@cuda//:defs.bzl", "if_cuda")
load("//plugins/cuda/double:defs.bzl", "CUDA_DOUBLE_DATA", "CUDA_DOUBLE_ENV")

cc_library(
    name = "doctor",
    srcs = [
        "checks.cc",
        "doctor.cc",
        "hardware_checks.cc",
        "process.cc",
        "report.cc",
        "system.cc",
    ],
    hdrs = [
        "checks.h",
        "doctor.h",
        "machine.h",
        "report.h",
    ],
    visibility = ["//tools/weft:__pkg__"],
    deps = [
        "//core:tensorweft",
        "//core/base:topology",
        "//core/executor:device_registry",
        "//core/session:access",
        "//tools/weft:text",
        "@conda//:abseil",
        "@conda//:json",
    ],
)

cc_test(
    name = "doctor_test",
    srcs = [
        "checks_test.cc",
        "command_test.cc",
    ],
    data = if_cuda(CUDA_DOUBLE_DATA),
    env = if_cuda(
        CUDA_DOUBLE_ENV,
        {},
    ),
    tags = ["notsan"],
    deps = [
        ":doctor",
        "//core/base:test_files",
        "//tools/weft/tests:helpers",
        "@conda//:json",
    ],
)
