load("//plugins/nccl/double:defs.bzl", "NCCL_DOUBLE_DATA", "NCCL_DOUBLE_ENV")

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

cc_test(
    name = "gpu_test",
    srcs = ["gpu_test.cc"],
    data = NCCL_DOUBLE_DATA + [
        "//plugins",
    ],
    env = NCCL_DOUBLE_ENV | {"WEFT_CUDA_DOUBLE_MEMORY_MIB": "1024,1024,32"},
    tags = ["notsan"],
    deps = [
        "//core:tensorweft",
        "//core/base:testing",
        "//plugins/nccl/double",
    ],
)
