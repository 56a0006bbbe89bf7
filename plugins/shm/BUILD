load("//core/transport/conformance:conformance.bzl", "weft_conformance_test")
load("//core/transport/sdk:plugin.bzl", "weft_transport_plugin")

weft_transport_plugin(
    name = "shm",
    srcs = ["plugin.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":transport",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "system",
    srcs = [
        "shared_memory.cc",
        "socket.cc",
    ],
    hdrs = [
        "shared_memory.h",
        "socket.h",
    ],
    deps = [
        "//core/base:copy",
        "//plugins/support",
    ],
)

cc_library(
    name = "arena_pool",
    srcs = ["arena_pool.cc"],
    hdrs = ["arena_pool.h"],
    deps = [
        ":system",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "channel",
    srcs = [
        "address.cc",
        "channel.cc",
        "connector.cc",
        "ring.cc",
    ],
    hdrs = [
        "address.h",
        "channel.h",
        "connector.h",
        "protocol.h",
        "ring.h",
    ],
    visibility = ["//tools/fuzz:__pkg__"],
    deps = [
        ":system",
        "//core/transport/sdk",
        "//plugins/support:proof",
    ],
)

cc_library(
    name = "transport",
    srcs = [
        "connection.cc",
        "connection.h",
        "link_sender.cc",
        "link_sender.h",
        "peer_arenas.cc",
        "peer_arenas.h",
        "services.h",
        "shm_transport.cc",
        "tensor_receiver.cc",
        "tensor_receiver.h",
        "tensor_sender.cc",
        "tensor_sender.h",
    ],
    hdrs = ["shm_transport.h"],
    deps = [
        ":arena_pool",
        ":channel",
        ":system",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "test_host",
    testonly = True,
    srcs = ["test_host.cc"],
    hdrs = ["test_host.h"],
    deps = [
        ":transport",
        "//core/transport/sdk",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "shm_test",
    srcs = [
        "arena_pool_test.cc",
        "faulty_peer_test.cc",
        "ring_test.cc",
        "shm_transport_test.cc",
        "stranger_test.cc",
    ],
    deps = [
        ":arena_pool",
        ":channel",
        ":system",
        ":test_host",
        "//core/transport/sdk",
        "//plugins/support:proof",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "conformance_test",
    srcs = ["conformance_test.cc"],
    data = [":plugin"],
    deps = [
        "//core/transport/conformance",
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
    tags = ["huge"],
    deps = [
        ":system",
        ":test_host",
        "@conda//:gtest_main",
    ],
)
