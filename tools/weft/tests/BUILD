# Tests that run the `weft` command, and its workers, as real processes.

cc_library(
    name = "helpers",
    testonly = True,
    srcs = [
        "models.cc",
        "process.cc",
    ],
    hdrs = [
        "models.h",
        "process.h",
    ],
    data = [
        "//examples/digits",
        "//plugins",
        "//tools/weft",
    ],
    visibility = [
        "//core/transport/conformance/tests:__pkg__",
        "//plugins/gdr/tests:__pkg__",
        "//tools/weft:__subpackages__",
    ],
    deps = [
        "//core:tensorweft",
        "//core/base:test_files",
        "//core/base:testing",
        "@conda//:gtest_main",
        "@conda//:onnx",
    ],
)

cc_test(
    name = "command_test",
    srcs = [
        "access_test.cc",
        "bad_input_test.cc",
        "command_test.cc",
        "device_test.cc",
        "listeners_test.cc",
        "load_display_test.cc",
        "reconnect_test.cc",
        "train_test.cc",
    ],
    data = glob(["testdata/**"]) + ["//core/session/tests:libweft-device-simulated.so"],
    tags = ["notsan"],
    deps = [
        ":helpers",
        "//core/session/progress",
        "//plugins/support:test_authority",
        "//plugins/support:test_caller",
        "//tools/weft/launch:port",
        "@conda//:json",
    ],
)

cc_test(
    name = "failure_test",
    size = "large",
    srcs = [
        "failure_test.cc",
        "lifetime_test.cc",
    ],
    tags = ["notsan"],
    deps = [":helpers"],
)

cc_test(
    name = "huge_model_test",
    size = "large",
    srcs = ["huge_model_test.cc"],
    tags = [
        "huge",
        "notsan",
    ],
    deps = [":helpers"],
)

cc_binary(
    name = "rank",
    testonly = True,
    srcs = ["rank.cc"],
    data = ["//plugins"],
    deps = [
        "//core:tensorweft",
        "//core/comm:test_cluster",
    ],
)

cc_test(
    name = "launch_test",
    srcs = [
        "bench_test.cc",
        "launch_test.cc",
    ],
    data = [":rank"],
    tags = ["notsan"],
    deps = [":helpers"],
)
