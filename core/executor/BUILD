package(default_visibility = [
    "//core:__pkg__",
    "//core/kernels:__subpackages__",
    "//core/session:__subpackages__",
    "//core/training:__subpackages__",
    "//plugins/cuda:__subpackages__",
])

cc_library(
    name = "kernel",
    srcs = [
        "kernel.cc",
        "kernel_registry.cc",
    ],
    hdrs = [
        "kernel.h",
        "kernel_registry.h",
        "state_ops.h",
        "step_state.h",
    ],
    deps = [
        "//core/base:future",
        "//core/base:threads",
        "//core/graph",
    ],
)

cc_library(
    name = "device_plugin",
    hdrs = ["device_plugin.h"],
    visibility = [
        "//core:__subpackages__",
        "//plugins/cuda:__subpackages__",
    ],
    deps = [
        ":kernel",
        "//core/tensor:device",
    ],
)

cc_library(
    name = "device_registry",
    srcs = ["device_registry.cc"],
    hdrs = ["device_registry.h"],
    linkopts = ["-ldl"],
    visibility = [
        "//core:__subpackages__",
        "//plugins:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        ":device_plugin",
        "//core/transport:install_paths",
    ],
)

cc_library(
    name = "device_placement",
    srcs = ["device_placement.cc"],
    hdrs = ["device_placement.h"],
    deps = [
        ":device_plugin",
        "//core/graph:collective_ops",
    ],
)

cc_library(
    name = "scheduler",
    srcs = [
        "guarded_call.h",
        "program.cc",
        "scheduler.cc",
    ],
    hdrs = [
        "program.h",
        "running_nodes.h",
        "scheduler.h",
    ],
    deps = [
        ":kernel",
        "//core/graph:subgraphs",
    ],
)

cc_library(
    name = "evaluate",
    srcs = ["evaluate.cc"],
    hdrs = ["evaluate.h"],
    deps = [
        ":scheduler",
        "//core/graph:collective_ops",
        "//core/graph:dropout",
        "//core/graph:type_check",
    ],
)

cc_library(
    name = "control_flow",
    srcs = [
        "body.cc",
        "body.h",
        "control_flow.cc",
        "slices.cc",
        "slices.h",
    ],
    hdrs = ["control_flow.h"],
    deps = [
        ":scheduler",
        "//core/graph:subgraphs",
    ],
)

cc_test(
    name = "scheduler_test",
    srcs = ["scheduler_test.cc"],
    deps = [
        ":evaluate",
        ":scheduler",
        "//core/base:testing",
        "//core/tensor:memory_pool",
        "@conda//:gtest_main",
    ],
)
