cc_library(
    name = "exporter",
    hdrs = ["exporter.h"],
    visibility = ["//tools/weft/metrics:__pkg__"],
    deps = [
        "//core/transport/sdk",
        "@prometheus//:headers",
    ],
)

cc_binary(
    name = "libweft-metrics.so",
    srcs = ["exporter.cc"],
    additional_linker_inputs = ["exports.lds"],
    linkopts = ["-Wl,--version-script=$(location exports.lds)"],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        ":exporter",
        "//plugins/support",
        "@prometheus",
    ],
)

# Programs put this in `data`.
filegroup(
    name = "plugin",
    srcs = ["libweft-metrics.so"],
    data = ["libweft-metrics.so"],
    visibility = ["//visibility:public"],
)
