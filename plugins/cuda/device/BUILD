package(default_visibility = ["//plugins/cuda:__subpackages__"])

cc_library(
    name = "device",
    srcs = [
        "arena_pool.cc",
        "compute.cc",
        "context.cc",
        "copier.cc",
        "cuda_device.cc",
        "pinned_memory.cc",
        "pinned_memory.h",
        "poller.cc",
        "rdma.cc",
        "stream.cc",
        "teardown.cc",
    ],
    hdrs = [
        "arena_pool.h",
        "compute.h",
        "context.h",
        "copier.h",
        "cuda_device.h",
        "poller.h",
        "rdma.h",
        "stream.h",
        "teardown.h",
    ],
    visibility = [
        "//plugins/cuda:__subpackages__",
        "//plugins/nccl:__subpackages__",
    ],
    deps = [
        "//core/tensor:device",
        "//plugins/cuda/api:blas",
        "//plugins/cuda/api:runtime",
        "//plugins/cuda/device_code",
        "//plugins/cuda/device_code:fatbin",
    ],
)
