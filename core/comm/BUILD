# Flow control and the wire format: no threads, locks or transports.
cc_library(
    name = "flow",
    srcs = [
        "frames.cc",
        "inbox.cc",
        "outbox.cc",
        "parting.cc",
    ],
    hdrs = [
        "frames.h",
        "inbox.h",
        "outbox.h",
        "parting.h",
        "steps.h",
        "wire.h",
    ],
    deps = [
        ":interface",
        "//core/base:status",
        "//core/tensor:device",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "interface",
    hdrs = [
        "device_team.h",
        "group.h",
        "host.h",
    ],
    visibility = [":__subpackages__"],
    deps = [
        "//core/base:future",
        "//core/tensor",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "internal",
    srcs = [
        "channel.cc",
        "channel_device.cc",
        "channel_parting.cc",
        "channel_receive.cc",
        "channel_send.cc",
        "connection.cc",
        "control.cc",
        "handshake.cc",
        "loaded_transport.cc",
        "member.cc",
        "poller.cc",
        "runtime.cc",
        "selection.cc",
        "team.cc",
    ],
    hdrs = [
        "channel.h",
        "connection.h",
        "control.h",
        "liveness.h",
        "loaded_transport.h",
        "member.h",
        "poller.h",
        "runtime.h",
        "selection.h",
        "strand.h",
        "team.h",
    ],
    deps = [
        ":flow",
        "//core/base:file",
        "//core/base:threads",
        "//core/base:units",
        "//core/tensor:memory_pool",
        "//core/transport:device_table",
        "//core/transport:registry",
    ],
)

cc_library(
    name = "comm",
    srcs = ["host.cc"],
    hdrs = [
        "group.h",
        "host.h",
    ],
    visibility = [
        ":__subpackages__",
        "//core/session:__subpackages__",
    ],
    deps = [":internal"],
)

cc_library(
    name = "test_cluster",
    testonly = True,
    srcs = ["test_cluster.cc"],
    hdrs = ["test_cluster.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":comm",
        "//core/base:testing",
    ],
)

# A library, so that it is compiled once for the two tests below.
cc_library(
    name = "group_cases",
    testonly = True,
    srcs = [
        "group_test.cc",
        "leave_test.cc",
    ],
    deps = [
        ":test_cluster",
        "//core/base:topology",
        "//core/base:units",
        "//core/tensor:memory_pool",
    ],
    alwayslink = True,
)

cc_test(
    name = "comm_test",
    timeout = "long",  # For the sanitizers.
    srcs = [
        "device_test.cc",
        "flow_test.cc",
        "host_test.cc",
        "poller_test.cc",
    ],
    data = [
        "//plugins/shm:plugin",
        "//plugins/tcp:plugin",
    ],
    env = {"COMM_TEST_TRANSPORTS": "inproc,shm,tcp"},
    deps = [
        ":flow",
        ":group_cases",
        ":internal",
        ":test_cluster",
        "//core/tensor:simulated_device",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "grpc_group_test",
    data = ["//plugins/grpc:plugin"],
    env = {"COMM_TEST_TRANSPORTS": "grpc"},
    tags = ["notsan"],
    deps = [
        ":group_cases",
        "@conda//:gtest_main",
    ],
)
