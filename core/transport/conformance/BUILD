package(default_visibility = ["//visibility:public"])

cc_library(
    name = "host",
    srcs = [
        "block.cc",
        "outcome.cc",
        "referee.cc",
        "test_devices.cc",
        "test_host.cc",
    ],
    hdrs = [
        "block.h",
        "outcome.h",
        "referee.h",
        "test_devices.h",
        "test_host.h",
        "work_thread.h",
    ],
    visibility = ["//tools/fuzz:__pkg__"],
    deps = [
        "//core/base:status",
        "//core/tensor:device",
        "//core/transport:device_table",
        "//core/transport:registry",
        "//core/transport/sdk",
        "@conda//:abseil",
    ],
)

# The cases, and how to run them between two threads. It does not use GoogleTest.
cc_library(
    name = "suite",
    srcs = [
        "buffer.cc",
        "messages.cc",
        "scorecard.cc",
        "side.cc",
        "side_channel.cc",
        "suite.cc",
    ] + glob(["cases/*.cc"]),
    hdrs = [
        "buffer.h",
        "messages.h",
        "scorecard.h",
        "side.h",
        "side_channel.h",
        "subject.h",
        "suite.h",
    ] + glob(["cases/*.h"]),
    visibility = [":__subpackages__"],
    deps = [
        ":host",
        "//core/base:file",
        "//core/base:status",
        "//core/base:units",
        "//core/tensor",
        "//core/tensor:device",
        "//core/transport:device_table",
        "@conda//:abseil",
    ],
)

# How to run them between two processes.
cc_library(
    name = "processes",
    srcs = [
        "audit.cc",
        "audit.h",
        "child.cc",
        "child.h",
        "process_pair.cc",
        "side_process.cc",
    ],
    hdrs = [
        "process_pair.h",
        "side_process.h",
    ],
    visibility = [
        ":__subpackages__",
        "//tools/weft:__pkg__",
    ],
    deps = [
        ":host",
        ":suite",
        "//core/base:file",
        "//core/base:status",
        "//core/tensor:simulated_device",
        "//core/transport:install_paths",
        "//core/transport:registry",
        "//core/transport/sdk",
        "@conda//:abseil",
    ],
)

# TestHost, for a transport's own tests.
cc_library(
    name = "test_host",
    testonly = True,
    srcs = ["test_referee.cc"],
    deps = [
        ":host",
        "//core/base:testing",
        "@conda//:gtest",
    ],
    alwayslink = True,
)

# WEFT_CONFORMANCE_SUITE.
cc_library(
    name = "conformance",
    testonly = True,
    srcs = ["conformance_test.cc"],
    hdrs = ["conformance.h"],
    deps = [
        ":suite",
        ":test_host",
        "@conda//:gtest",
    ],
    alwayslink = True,
)
