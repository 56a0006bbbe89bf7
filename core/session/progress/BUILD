cc_library(
    name = "progress",
    srcs = ["load_progress.cc"],
    hdrs = ["load_progress.h"],
    visibility = [
        "//core/session:__subpackages__",
        "//tools/weft:__subpackages__",
    ],
)
