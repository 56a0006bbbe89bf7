load("@cuda//:defs.bzl", "if_cuda", "if_nccl")

# Programs put this in `data` to find every plugin among their runfiles.
filegroup(
    name = "plugins",
    data = [
        "//plugins/gdr:plugin",
        "//plugins/grpc:plugin",
        "//plugins/metrics:plugin",
        "//plugins/shm:plugin",
        "//plugins/tcp:plugin",
    ] + if_cuda(["//plugins/cuda:plugin"]) + if_nccl(["//plugins/nccl:plugin"]),
    visibility = ["//visibility:public"],
)
