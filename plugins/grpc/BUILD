load("//core/transport/conformance:conformance.bzl", "weft_conformance_test")
load("//core/transport/sdk:plugin.bzl", "weft_transport_plugin")

cc_library(
    name = "socket",
    srcs = [
        "socket_loop.cc",
        "strangers.cc",
    ],
    hdrs = [
        "socket_loop.h",
        "strangers.h",
    ],
    deps = ["//plugins/support"],
)

cc_library(
    name = "tls",
    srcs = [
        "tls_identity.cc",
        "tls_probe.cc",
    ],
    hdrs = [
        "tls_identity.h",
        "tls_probe.h",
    ],
    deps = [
        ":socket",
        "//core/transport/sdk",
        "//plugins/support",
        "@conda//:ssl",
    ],
)

# The only code that sees gRPC.
cc_library(
    name = "network",
    srcs = [
        "call_stream.h",
        "credentials.cc",
        "credentials.h",
        "health_check.h",
        "heap_anchors.h",
        "network.cc",
    ],
    hdrs = [
        "network.h",
        "stream.h",
    ],
    deps = [
        ":socket",
        ":tls",
        "//core/transport/sdk",
        "//plugins/support",
        "@conda//:abseil",
        "@conda//:grpc",
    ],
)

cc_library(
    name = "transport",
    srcs = [
        "connection.cc",
        "connection.h",
        "control_channel.cc",
        "control_channel.h",
        "grpc_transport.cc",
        "message_queue.h",
        "transfers.cc",
        "transfers.h",
    ],
    deps = [
        ":network",
        "//core/transport/sdk",
        "//plugins/support",
        "//plugins/support:proof",
    ],
)

weft_transport_plugin(
    name = "grpc",
    visibility = ["//visibility:public"],
    deps = [":transport"],
)

cc_test(
    name = "socket_loop_test",
    srcs = ["socket_loop_test.cc"],
    deps = [
        ":socket",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "grpc_test",
    srcs = [
        "grpc_test.cc",
        "stranger_test.cc",
        "tls_test.cc",
    ],
    data = [":plugin"],
    tags = ["notsan"],
    deps = [
        ":socket",
        "//core/base:testing",
        "//core/transport/conformance",
        "//plugins/support:test_authority",
        "//plugins/support:test_caller",
        "@conda//:gtest_main",
    ],
)

weft_conformance_test(
    name = "two_process_test",
    plugin = ":plugin",
    tags = ["notsan"],
)

cc_test(
    name = "huge_test",
    size = "large",
    srcs = ["huge_test.cc"],
    data = [":plugin"],
    tags = [
        "huge",
        "notsan",
    ],
    deps = [
        "//core/base:testing",
        "//core/transport/conformance:test_host",
        "@conda//:gtest_main",
    ],
)
