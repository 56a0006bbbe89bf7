cc_library(
    name = "parallel_executor",
    srcs = ["parallel_executor.cc"],
    hdrs = ["parallel_executor.h"],
    visibility = ["//core:__pkg__"],
    deps = [
        "//core/session",
        "//core/session:collective_kernels",
        "//core/tensor:memory_pool",
    ],
)

cc_library(
    name = "cases",
    testonly = True,
    srcs = ["parallel_executor_test.cc"],
    deps = [
        "//core/session/tests:cluster_fixture",
        "//core/session/tests:test_device",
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
