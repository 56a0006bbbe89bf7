# Flow control and the wire format: no threads, locks or transports.
cc_library(
    name = "flow",
    srcs = [
        "backlog.cc",
        "frames.cc",
        "inbox.cc",
        "outbox.cc",
        "parting.cc",
    ],
    hdrs = [
        "backlog.h",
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

# What hosts say over the control channel, and who may say it: no threads, locks or transports.
cc_library(
    name = "control",
    srcs = [
        "control.cc",
        "gate.cc",
        "lobby.cc",
    ],
    hdrs = [
        "control.h",
        "gate.h",
        "lobby.h",
    ],
    visibility = [
        "//core/session:__pkg__",
        "//tools/fuzz:__pkg__",
    ],
    deps = [
        ":flow",
        "@conda//:crypto",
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
        "handshake.cc",
        "loaded_transport.cc",
        "member.cc",
        "poller.cc",
        "reroute.cc",
        "runtime.cc",
        "selection.cc",
        "team.cc",
    ],
    hdrs = [
        "channel.h",
        "connection.h",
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
        ":control",
        ":flow",
        "//core/base:file",
        "//core/base:fork",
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
        "//core/simulation:__pkg__",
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

cc_library(
    name = "forwarding_transport",
    testonly = True,
    hdrs = ["forwarding_transport.h"],
    deps = ["//core/transport/sdk"],
)

cc_library(
    name = "fragile_transport",
    testonly = True,
    srcs = ["fragile_transport.cc"],
    hdrs = ["fragile_transport.h"],
    visibility = ["//core:__subpackages__"],
    deps = ["//core/transport:registry"],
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
        "access_test.cc",
        "backlog_test.cc",
        "device_test.cc",
        "failover_test.cc",
        "flow_test.cc",
        "gate_test.cc",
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
        ":forwarding_transport",
        ":fragile_transport",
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
