load("@cuda//:defs.bzl", "CUDA_RUNTIME_LIBRARY", "NCCL_LIBRARY")
load("//core/transport/conformance:conformance.bzl", "weft_conformance_test")
load("//plugins/nccl/double:defs.bzl", "NCCL_DOUBLE_DATA", "NCCL_DOUBLE_ENV")

DATA = NCCL_DOUBLE_DATA + ["//plugins/nccl:plugin"]

cc_test(
    name = "team_test",
    srcs = [
        "failure_test.cc",
        "join_test.cc",
        "operations_test.cc",
        "test_ranks.cc",
        "test_ranks.h",
    ],
    data = DATA,
    env = NCCL_DOUBLE_ENV,
    deps = [
        "//core/base:testing",
        "//core/transport:device_table",
        "//core/transport/conformance:test_host",
        "//plugins/cuda/device",
        "//plugins/cuda/double",
        "//plugins/nccl:sequencer",
        "//plugins/nccl/double",
        "@conda//:abseil",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "libraries_test",
    srcs = ["libraries_test.cc"],
    data = DATA,
    env = NCCL_DOUBLE_ENV | {
        "REAL_CUDA_RUNTIME_LIBRARY": CUDA_RUNTIME_LIBRARY,
        "REAL_NCCL_LIBRARY": NCCL_LIBRARY,
    },
    deps = [
        "//core/base:testing",
        "//core/transport/conformance:test_host",
        "//plugins/nccl:api",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "conformance_test",
    srcs = ["conformance_test.cc"],
    data = DATA,
    env = NCCL_DOUBLE_ENV,
    deps = [
        "//core/transport/conformance",
        "//plugins/cuda/device",
        "@conda//:gtest_main",
    ],
)

weft_conformance_test(
    name = "two_process_test",
    # NCCL lets two ranks share a GPU if it takes them for two machines.
    args = [
        "--device=cuda:0",
        "--env-a=NCCL_HOSTID=a",
        "--env-b=NCCL_HOSTID=b",
        "--in-flight=600",
    ],
    data = NCCL_DOUBLE_DATA + ["//plugins/cuda:plugin"],
    env = NCCL_DOUBLE_ENV,
    plugin = "//plugins/nccl:plugin",
    tags = ["notsan"],
)

cc_test(
    name = "group_test",
    srcs = ["group_test.cc"],
    data = DATA,
    env = NCCL_DOUBLE_ENV,
    deps = [
        "//core/comm:test_cluster",
        "//core/comm/collectives",
        "//core/tensor:device",
        "//plugins/cuda/device",
        "//plugins/cuda/double",
        "//plugins/nccl/double",
        "@conda//:abseil",
        "@conda//:gtest_main",
    ],
)
