package(default_visibility = ["//tools/weft:__pkg__"])

cc_library(
    name = "host_file",
    srcs = ["host_file.cc"],
    hdrs = ["host_file.h"],
    deps = [
        "//core:tensorweft",
        "//core/session/group:address",
    ],
)

cc_library(
    name = "notes",
    srcs = ["notes.cc"],
    hdrs = ["notes.h"],
    deps = ["//core:tensorweft"],
)

cc_library(
    name = "job",
    srcs = [
        "job.cc",
        "neighbours.cc",
        "rank_worker.cc",
        "rank_worker.h",
    ],
    hdrs = [
        "job.h",
        "neighbours.h",
    ],
    deps = [
        ":notes",
        "//core:tensorweft",
        "//core/base:topology",
        "//core/executor:device_registry",
        "//core/session:access",
        "//core/session/group:join",
        "//core/session/launcher",
        "//tools/weft:arguments",
        "//tools/weft:interrupt",
    ],
)

cc_test(
    name = "job_test",
    srcs = [
        "host_file_test.cc",
        "job_test.cc",
        "neighbours_test.cc",
    ],
    data = ["//core/session/tests:libweft-device-simulated.so"],
    tags = ["notsan"],
    deps = [
        ":host_file",
        ":job",
        "//core/base:topology",
        "//tools/weft/launch:port",
        "//tools/weft/tests:helpers",
        "@conda//:json",
    ],
)
