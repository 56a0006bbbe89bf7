package(default_visibility = ["//plugins/cuda:__subpackages__"])

exports_files(["main.cc"])

cc_library(
    name = "checks",
    srcs = [
        "cases.cc",
        "checks.cc",
    ],
    hdrs = [
        "cases.h",
        "checks.h",
    ],
    # The table runs once, and is slow to optimise.
    copts = ["-O0"],
    deps = [
        "//core/base:future",
        "//core/base:status",
        "//core/executor:device_registry",
        "//core/executor:evaluate",
        "//core/graph",
        "//core/kernels",
        "//core/tensor:device",
    ],
)
