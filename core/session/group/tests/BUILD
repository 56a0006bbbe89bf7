cc_library(
    name = "ranks",
    testonly = True,
    hdrs = ["ranks.h"],
    visibility = ["//core/session:__subpackages__"],
    deps = [
        "//core/base:future",
        "//core/comm:test_cluster",
        "//core/session/group",
    ],
)

# A library, so that it is compiled once for the two tests below.
cc_library(
    name = "group_cases",
    testonly = True,
    srcs = ["group_test.cc"],
    deps = [
        ":ranks",
        "//core/base:units",
    ],
    alwayslink = True,
)

cc_test(
    name = "group_test",
    timeout = "long",  # For the sanitizers.
    data = [
        "//plugins/shm:plugin",
        "//plugins/tcp:plugin",
    ],
    env = {"COMM_TEST_TRANSPORTS": "inproc,shm,tcp"},
    deps = [
        ":group_cases",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "grpc_test",
    srcs = ["join_test.cc"],
    data = [
        "//plugins/grpc:plugin",
        "//plugins/shm:plugin",
    ],
    env = {"COMM_TEST_TRANSPORTS": "grpc"},
    tags = ["notsan"],
    deps = [
        ":group_cases",
        ":ranks",
        "//tools/weft/launch:port",
        "@conda//:gtest_main",
    ],
)
