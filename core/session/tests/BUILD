cc_library(
    name = "cluster_fixture",
    testonly = True,
    srcs = ["cluster_fixture.cc"],
    hdrs = ["cluster_fixture.h"],
    data = ["//plugins"],
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core:tensorweft",
        "//core/base:testing",
    ],
)

cc_library(
    name = "test_device",
    testonly = True,
    srcs = ["test_device.cc"],
    hdrs = ["test_device.h"],
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core/executor:device_registry",
        "//core/tensor:simulated_device",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libweft-device-simulated.so",
    testonly = True,
    linkshared = True,
    visibility = ["//tools/weft:__subpackages__"],
    deps = [":test_device"],
)

cc_library(
    name = "cases",
    testonly = True,
    srcs = [
        "buffer_test.cc",
        "collective_node_test.cc",
        "control_flow_test.cc",
        "device_test.cc",
        "failover_test.cc",
        "failure_test.cc",
        "random_graph_test.cc",
        "session_test.cc",
        "tracing_test.cc",
    ],
    deps = [
        ":cluster_fixture",
        ":test_device",
        "//core/base:openmp_team",
        "//core/comm:fragile_transport",
        "//core/session/tracing",
        "@conda//:onnx",
    ],
    alwayslink = True,
)

cc_test(
    name = "threads_test",
    args = ["--gtest_filter=Threads*"],
    deps = [":cases"],
)

# Processes find each other through gRPC, which is not built for ThreadSanitizer.
cc_test(
    name = "processes_test",
    timeout = "long",  # For the sanitizers.
    args = ["--gtest_filter=-Threads*"],
    tags = ["notsan"],
    deps = [":cases"],
)

cc_test(
    name = "request_test",
    srcs = ["request_test.cc"],
    deps = [
        "//core:tensorweft",
        "//core/comm:test_cluster",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "huge_tensor_test",
    size = "large",
    srcs = ["huge_tensor_test.cc"],
    args = ["--gtest_filter=Processes*"],
    tags = ["huge"],
    deps = [":cluster_fixture"],
)
