load("//plugins/nccl/double:defs.bzl", "NCCL_DOUBLE_DATA", "NCCL_DOUBLE_ENV")

cc_library(
    name = "batch",
    srcs = ["batch.cc"],
    hdrs = ["batch.h"],
    deps = [
        "//core/session",
        "//core/session:collective_kernels",
    ],
)

cc_library(
    name = "call_lock",
    srcs = ["call_lock.cc"],
    hdrs = ["call_lock.h"],
    visibility = ["//core/training:__subpackages__"],
    deps = [
        "//core/base:fork",
        "//core/session",
    ],
)

cc_library(
    name = "trainer",
    srcs = ["trainer.cc"] + glob(["trainer/*"]),
    hdrs = ["trainer.h"],
    visibility = ["//core:__pkg__"],
    deps = [
        ":batch",
        ":call_lock",
        ":checkpoint",
        ":context_lease",
        ":export",
        ":parameters",
        ":placed_model",
        "//core/base:fork",
        "//core/graph:collective_ops",
        "//core/graph:emitter",
        "//core/graph/gradients",
        "//core/kernels/training:ops",
        "//core/session",
        "//core/session:collective_kernels",
    ],
)

cc_library(
    name = "parallel_executor",
    srcs = ["parallel_executor.cc"],
    hdrs = ["parallel_executor.h"],
    visibility = ["//core:__pkg__"],
    deps = [
        ":batch",
        "//core/base:fork",
        "//core/session",
        "//core/tensor:memory_pool",
    ],
)

cc_library(
    name = "trainer_testing",
    testonly = True,
    srcs = ["trainer_testing.cc"],
    hdrs = ["trainer_testing.h"],
    visibility = ["//core/simulation:__pkg__"],
    deps = [
        "//core:tensorweft",
        "//core/base:testing",
    ],
)

cc_library(
    name = "trainer_cases",
    testonly = True,
    srcs = [
        "failover_test.cc",
        "fork_test.cc",
        "trainer_failure_test.cc",
        "trainer_test.cc",
    ],
    deps = [
        ":trainer_testing",
        "//core/comm:fragile_transport",
        "//core/kernels/training:ops",
        "//core/session/tests:cluster_fixture",
        "//core/session/tracing",
    ],
    alwayslink = True,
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
    timeout = "long",  # For the sanitizers.
    args = ["--gtest_filter=Threads*"],
    deps = [
        ":cases",
        ":trainer_cases",
    ],
)

# Processes find each other through gRPC, which is not built for ThreadSanitizer.
cc_test(
    name = "processes_test",
    args = ["--gtest_filter=-Threads*"],
    tags = ["notsan"],
    deps = [
        ":cases",
        ":trainer_cases",
    ],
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
        ":trainer_testing",
        "//core:tensorweft",
        "//core/base:testing",
        "//plugins/nccl/double",
    ],
)

cc_library(
    name = "parameters",
    srcs = [
        "parameter_roles.cc",
        "parameter_roles.h",
        "parameters.cc",
    ],
    hdrs = ["parameters.h"],
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core/base:glob",
        "//core/graph/gradients",
        "//core/session:model",
    ],
)

cc_library(
    name = "checkpoint",
    srcs = [
        "checkpoint.cc",
        "checkpoint_manifest.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "checkpoint_manifest.h",
    ],
    visibility = ["//tools/fuzz:__pkg__"],
    deps = [
        "//core/base:file",
        "//core/base:future",
        "//core/base:size_limits",
        "//core/base:status",
        "//core/base:units",
        "//core/tensor/io",
        "//core/tensor/io:atomic_file",
        "@conda//:json",
        "@conda//:zlib",
    ],
)

cc_library(
    name = "export",
    srcs = ["export.cc"],
    hdrs = ["export.h"],
    deps = [
        "//core/graph:onnx_export",
        "//core/session:model",
    ],
)

cc_library(
    name = "state_nodes",
    srcs = ["state_nodes.cc"],
    hdrs = ["state_nodes.h"],
    visibility = ["//core/training:__subpackages__"],
    deps = ["//core/executor:kernel"],
)

cc_library(
    name = "worker_state",
    srcs = ["worker_state.cc"],
    hdrs = [
        "context_message.h",
        "worker_state.h",
    ],
    visibility = [
        "//core/training:__subpackages__",
        "//tools/bench:__pkg__",
    ],
    deps = [
        "//core/base:sharded_map",
        "//core/base:status",
        "//core/tensor",
    ],
)

cc_library(
    name = "service",
    srcs = [
        "service.cc",
        "state_kernels.cc",
        "state_kernels.h",
    ],
    deps = [
        ":state_nodes",
        ":worker_state",
        "//core/session:worker",
    ],
    alwayslink = True,
)

cc_library(
    name = "context_lease",
    srcs = ["context_lease.cc"],
    hdrs = ["context_lease.h"],
    visibility = ["//core/training:__subpackages__"],
    deps = [
        ":worker_state",
        "//core/session",
    ],
)

cc_library(
    name = "placed_model",
    srcs = [
        "placed_model.cc",
        "placed_model_cut.cc",
    ],
    hdrs = ["placed_model.h"],
    visibility = ["//core/training:__subpackages__"],
    deps = [
        ":parameters",
        ":service",
        ":state_nodes",
        "//core/graph:dropout",
        "//core/session",
    ],
)

cc_library(
    name = "autograd",
    srcs = ["autograd.cc"],
    hdrs = ["autograd.h"],
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core/base:fork",
        "//core/training/autograd:tape",
    ],
)

cc_test(
    name = "files_test",
    srcs = [
        "checkpoint_test.cc",
        "export_test.cc",
        "parameters_test.cc",
    ],
    deps = [
        ":checkpoint",
        ":export",
        ":parameters",
        "//core/base:glob",
        "//core/base:test_files",
        "//core/base:testing",
        "//core/graph:test_models",
        "@conda//:gtest_main",
    ],
)
