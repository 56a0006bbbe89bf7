cc_library(
    name = "combine",
    srcs = ["combine.cc"],
    hdrs = ["combine.h"],
    # The loops are left to the vectoriser, which must be free to compute both sides of a choice.
    copts = [
        "-O3",
        "-fno-trapping-math",
    ],
    deps = ["//core/tensor"],
)

cc_library(
    name = "collectives",
    srcs = [
        "ballot.cc",
        "ballot.h",
        "collectives.cc",
        "exchange.cc",
        "exchange.h",
        "exchange_transfers.cc",
        "schedule.cc",
        "schedule.h",
    ],
    hdrs = [
        "collectives.h",
        "keys.h",
    ],
    visibility = [
        "//core/session:__subpackages__",
        "//core/training:__subpackages__",
        "//plugins/nccl/tests:__pkg__",
    ],
    deps = [
        ":combine",
        "//core/base:copy",
        "//core/base:status",
        "//core/base:units",
        "//core/comm:interface",
        "//core/tensor:device",
        "//core/tensor:memory_pool",
    ],
)

cc_library(
    name = "test_ranks",
    testonly = True,
    srcs = ["test_ranks.cc"],
    hdrs = ["test_ranks.h"],
    deps = [
        ":collectives",
        "//core/comm:test_cluster",
    ],
)

# A library, so that it is compiled once for the two tests below.
cc_library(
    name = "cases",
    testonly = True,
    srcs = [
        "collectives_test.cc",
        "failure_test.cc",
    ],
    deps = [
        ":combine",
        ":test_ranks",
        "//core/base:units",
        "//core/tensor:memory_pool",
    ],
    alwayslink = True,
)

cc_test(
    name = "collectives_test",
    size = "large",  # Eight ranks are slow under ThreadSanitizer.
    srcs = [
        "combine_test.cc",
        "device_test.cc",
    ],
    data = [
        "//plugins/shm:plugin",
        "//plugins/tcp:plugin",
    ],
    env = {"COMM_TEST_TRANSPORTS": "inproc,shm,tcp"},
    deps = [
        ":cases",
        ":combine",
        "//core/tensor:simulated_device",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "grpc_collectives_test",
    data = ["//plugins/grpc:plugin"],
    env = {"COMM_TEST_TRANSPORTS": "grpc"},
    tags = ["notsan"],
    deps = [
        ":cases",
        "@conda//:gtest_main",
    ],
)
