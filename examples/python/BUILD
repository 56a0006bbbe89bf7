filegroup(
    name = "python",
    srcs = glob(["*.py"]),
    visibility = ["//python:__subpackages__"],
)
