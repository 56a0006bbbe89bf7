cc_library(
    name = "survey",
    srcs = ["survey.cc"],
    hdrs = ["survey.h"],
    visibility = ["//tools/weft/status:__pkg__"],
    deps = [
        "//core/base:status",
        "//core/comm",
        "//core/session:access",
        "//core/session:worker",
    ],
)

cc_test(
    name = "status_test",
    srcs = [
        "drain_test.cc",
        "snapshot_test.cc",
        "test_workers.cc",
        "test_workers.h",
    ],
    args = ["--gtest_filter=Threads*"],
    deps = [
        ":survey",
        "//core/comm:fragile_transport",
        "//core/session",
        "//core/session/tests:cluster_fixture",
        "//core/transport:registry",
    ],
)
