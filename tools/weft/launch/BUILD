cc_library(
    name = "port",
    srcs = ["port.cc"],
    hdrs = ["port.h"],
    visibility = [
        "//core/session/group/tests:__pkg__",
        "//tools/weft:__subpackages__",
    ],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "launch",
    srcs = [
        "launch.cc",
        "ranks.cc",
        "ranks.h",
    ],
    hdrs = ["launch.h"],
    visibility = ["//tools/weft:__pkg__"],
    deps = [
        ":port",
        "//core:tensorweft",
        "//core/session:access",
        "//core/session/launcher",
        "//tools/weft:interrupt",
    ],
)
