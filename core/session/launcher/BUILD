cc_library(
    name = "launcher",
    srcs = [
        "machine.cc",
        "placement.cc",
        "slurm.cc",
        "variables.cc",
    ],
    hdrs = [
        "machine.h",
        "placement.h",
        "slurm.h",
        "variables.h",
    ],
    visibility = [
        "//core/session:__subpackages__",
        "//tools/weft:__subpackages__",
    ],
    deps = [
        "//core/base:future",
        "//core/base:status",
        "//core/session/group:address",
    ],
)

cc_test(
    name = "placement_test",
    srcs = ["placement_test.cc"],
    deps = [
        ":launcher",
        "//core/base:testing",
        "@conda//:gtest_main",
    ],
)
