# Tests of the plugin as a whole. Those that need a card run in the Soft-RoCE guest.

package(default_testonly = True)

cc_library(
    name = "verbs_shim",
    hdrs = ["verbs_shim.h"],
)

cc_binary(
    name = "libverbs_shim.so",
    srcs = ["verbs_shim.cc"],
    linkopts = ["-Wl,--push-state,--no-as-needed,-libverbs,-lrdmacm,--pop-state"],
    linkshared = True,
    deps = [
        ":verbs_shim",
        "@conda//:rdma_headers",
    ],
)

cc_library(
    name = "node",
    srcs = [
        "node.cc",
        "remote_node.cc",
    ],
    hdrs = [
        "node.h",
        "remote_node.h",
    ],
    data = [
        ":libverbs_shim.so",
        "//plugins/gdr:plugin",
    ],
    deps = [
        ":verbs_shim",
        "//core/base:testing",
        "//core/tensor:device",
        "//core/transport/conformance:test_host",
        "//plugins/gdr:card",
        "@conda//:abseil",
    ],
)

cc_binary(
    name = "remote_node_main",
    srcs = ["remote_node_main.cc"],
    deps = [":node"],
)

cc_test(
    name = "transport_test",
    size = "large",
    srcs = [
        "fault_test.cc",
        "gpu_test.cc",
        "group_test.cc",
        "stranger_test.cc",
        "transfer_test.cc",
    ],
    data = [
        ":remote_node_main",
        "//plugins/grpc:plugin",
    ],
    tags = [
        "cpu:2",
        "notsan",
    ],
    deps = [
        ":node",
        "//core/comm:test_cluster",
        "//core/tensor:simulated_device",
        "//core/transport:device_table",
        "//plugins/gdr:memory",
        "//plugins/gdr:wire",
        "//tools/softroce:gtest_main",
    ],
)

cc_test(
    name = "command_test",
    size = "large",
    srcs = ["command_test.cc"],
    data = [":libverbs_shim.so"],
    tags = [
        "cpu:2",
        "notsan",
    ],
    deps = [
        "//tools/softroce:gtest_main",
        "//tools/weft/tests:helpers",
        "@conda//:json",
    ],
)

cc_test(
    name = "unavailable_test",
    srcs = ["unavailable_test.cc"],
    tags = ["notsan"],
    deps = [
        "//tools/weft/tests:helpers",
        "@conda//:json",
    ],
)
