load("//core/transport/conformance:conformance.bzl", "weft_conformance_test")
load("//core/transport/sdk:plugin.bzl", "weft_transport_plugin")

weft_transport_plugin(
    name = "tcp",
    srcs = [
        "connection.cc",
        "connection.h",
        "handshake.cc",
        "handshake.h",
        "link.cc",
        "link.h",
        "protocol.h",
        "tcp_transport.cc",
        "tensor_receiver.cc",
        "tensor_receiver.h",
        "tensor_sender.cc",
        "tensor_sender.h",
        "wire.cc",
        "wire.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//core/transport/sdk",
        "//plugins/support",
        "//plugins/support:front_door",
        "//plugins/support:proof",
    ],
)

cc_test(
    name = "tcp_test",
    srcs = [
        "protocol.h",
        "tcp_test.cc",
    ],
    data = [":plugin"],
    deps = [
        "//core/base:testing",
        "//core/transport/conformance",
        "//plugins/support",
        "//plugins/support:proof",
        "//plugins/support:test_caller",
        "@conda//:gtest_main",
    ],
)

weft_conformance_test(
    name = "two_process_test",
    plugin = ":plugin",
    tags = ["notsan"],
)
