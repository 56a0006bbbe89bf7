# `weft plan --svg`.

cc_library(
    name = "picture",
    srcs = [
        "bundles.cc",
        "drawing.cc",
        "forecast.cc",
        "picture.cc",
        "svg.cc",
    ],
    hdrs = [
        "bundles.h",
        "drawing.h",
        "forecast.h",
        "picture.h",
        "svg.h",
    ],
    visibility = ["//tools/weft:__pkg__"],
    deps = [
        "//core:tensorweft",
        "//core/tensor/io:atomic_file",
        "//tools/weft:arguments",
        "//tools/weft:interrupt",
        "//tools/weft:text",
        "@conda//:abseil",
    ],
)
