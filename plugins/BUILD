load("@cuda//:defs.bzl", "if_cuda")

# Programs put this in `data` to find every plugin among their runfiles.
filegroup(
    name = "plugins",
    data = [
        "//plugins/gdr:plugin",
        "//plugins/grpc:plugin",
        "//plugins/shm:plugin",
    ] + if_cuda(["//plugins/cuda:plugin"]),
    visibility = ["//visibility:public"],
)
