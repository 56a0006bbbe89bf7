package(default_visibility = [
    "//core:__subpackages__",
    "//plugins/cuda:__subpackages__",
])

cc_library(
    name = "tensor",
    srcs = [
        "dtype.cc",
        "shape.cc",
        "storage.cc",
        "tensor.cc",
    ],
    hdrs = [
        "dtype.h",
        "reduction.h",
        "shape.h",
        "storage.h",
        "tensor.h",
    ],
    deps = [
        "//core/base:status",
        "//core/base:units",
    ],
)

cc_library(
    name = "memory_pool",
    srcs = ["memory_pool.cc"],
    hdrs = ["memory_pool.h"],
    implementation_deps = ["//core/base:fork"],
    deps = [":tensor"],
)

cc_library(
    name = "device",
    srcs = ["device_copy.cc"],
    hdrs = [
        "device.h",
        "device_copy.h",
    ],
    visibility = [
        "//core:__subpackages__",
        "//plugins:__subpackages__",
    ],
    deps = [":tensor"],
)

# Not test-only, as `weft conformance` offers it to plugin authors.
cc_library(
    name = "simulated_device",
    srcs = ["simulated_device.cc"],
    hdrs = ["simulated_device.h"],
    visibility = [
        "//core:__subpackages__",
        "//plugins:__subpackages__",
    ],
    deps = [":device"],
)

cc_test(
    name = "tensor_test",
    srcs = [
        "device_test.cc",
        "memory_pool_test.cc",
        "tensor_test.cc",
    ],
    deps = [
        ":memory_pool",
        ":simulated_device",
        ":tensor",
        "//core/base:future",
        "//core/base:testing",
        "//core/base:units",
        "@conda//:gtest_main",
    ],
)
