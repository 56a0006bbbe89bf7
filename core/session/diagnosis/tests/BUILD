# A library, so that it is compiled once for the two tests below.
cc_library(
    name = "cases",
    testonly = True,
    srcs = [
        "ranks_test.cc",
        "steps_test.cc",
        "support.cc",
        "support.h",
        "training_test.cc",
    ],
    deps = [
        "//core/session",
        "//core/session:worker",
        "//core/session/group",
        "//core/session/group/tests:ranks",
        "//core/session/tests:cluster_fixture",
        "//core/transport:registry",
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
    args = ["--gtest_filter=-Threads*"],
    tags = ["notsan"],
    deps = [":cases"],
)
