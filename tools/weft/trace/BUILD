cc_library(
    name = "trace",
    srcs = [
        "trace_file.cc",
        "trace_json.cc",
    ],
    hdrs = [
        "trace_file.h",
        "trace_json.h",
    ],
    visibility = ["//tools/weft:__pkg__"],
    deps = [
        "//core:tensorweft",
        "//core/session/tracing",
        "//core/tensor/io:atomic_file",
        "//tools/weft:arguments",
        "//tools/weft:interrupt",
        "//tools/weft:text",
        "@conda//:abseil",
        "@conda//:json",
    ],
)

cc_test(
    name = "trace_test",
    srcs = ["trace_test.cc"],
    tags = ["notsan"],
    deps = [
        "//tools/weft/tests:helpers",
        "@conda//:json",
    ],
)
