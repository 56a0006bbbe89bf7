load("//core/transport/sdk:plugin.bzl", "weft_transport_plugin")
load("//third_party:proto.bzl", "weft_proto_library")

package(default_visibility = [
    "//plugins/gdr:__subpackages__",
    "//tools/fuzz:__pkg__",
])

weft_transport_plugin(
    name = "gdr",
    srcs = ["plugin.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":transport",
        "//core/transport/sdk",
    ],
)

weft_proto_library(
    name = "protocol",
    src = "protocol.proto",
)

# Finding, choosing and opening a card.
cc_library(
    name = "card",
    srcs = [
        "address.cc",
        "card.cc",
        "choice.cc",
        "library.cc",
        "locked_memory.cc",
        "settings.cc",
        "survey.cc",
    ],
    hdrs = [
        "address.h",
        "card.h",
        "choice.h",
        "errors.h",
        "library.h",
        "locked_memory.h",
        "settings.h",
        "span.h",
        "survey.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        "//core/transport/sdk",
        "@conda//:abseil",
        "@conda//:rdma_headers",
    ],
)

cc_library(
    name = "loop",
    srcs = ["loop.cc"],
    hdrs = [
        "errands.h",
        "loop.h",
    ],
    deps = [
        ":card",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "memory",
    srcs = [
        "free_list.cc",
        "gpu_arenas.cc",
        "host_arenas.cc",
        "leases.cc",
        "memory.cc",
        "region.cc",
        "staging_pool.cc",
    ],
    hdrs = [
        "free_list.h",
        "gpu_arenas.h",
        "host_arenas.h",
        "leases.h",
        "memory.h",
        "region.h",
        "staging_pool.h",
    ],
    deps = [
        ":card",
        ":loop",
        "//core/transport/sdk",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "wire",
    srcs = [
        "messenger.cc",
        "send_queue.cc",
        "switchboard.cc",
        "twin.cc",
        "wire.cc",
    ],
    hdrs = [
        "messenger.h",
        "send_queue.h",
        "switchboard.h",
        "twin.h",
        "wire.h",
    ],
    deps = [
        ":card",
        ":memory",
        ":protocol",
        "//core/transport/sdk",
        "//plugins/support:proof",
        "@conda//:rdma_headers",
    ],
)

cc_library(
    name = "transport",
    srcs = [
        "connection.cc",
        "connection.h",
        "gdr_transport.cc",
        "receiver.cc",
        "receiver.h",
        "sender.cc",
        "sender.h",
    ],
    hdrs = ["gdr_transport.h"],
    deps = [
        ":card",
        ":loop",
        ":memory",
        ":protocol",
        ":wire",
        "//core/transport/sdk",
        "//plugins/support",
        "//plugins/support:front_door",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "gdr_test",
    size = "small",
    srcs = [
        "choice_test.cc",
        "loop_test.cc",
        "memory_test.cc",
        "queues_test.cc",
        "startup_test.cc",
    ],
    data = [":plugin"],
    deps = [
        ":card",
        ":loop",
        ":memory",
        ":wire",
        "//core/base:testing",
        "//core/transport/conformance:test_host",
        "@conda//:gtest_main",
    ],
)
