load("//third_party:proto.bzl", "weft_proto_library")

weft_proto_library(
    name = "log",
    src = "log.proto",
)

# What every member has.
cc_library(
    name = "recorder",
    srcs = [
        "recorded_group.cc",
        "recorder.cc",
    ],
    hdrs = ["recorder.h"],
    implementation_deps = [
        ":log",
        "//core/comm/collectives",
        "//core/executor:scheduler",
    ],
    visibility = ["//core/session:__pkg__"],
    deps = ["//core/comm"],
)

# From members' logs to one timeline, with no threads and no network.
cc_library(
    name = "history",
    srcs = [
        "clocks.cc",
        "history.cc",
    ],
    hdrs = [
        "clocks.h",
        "history.h",
        "timeline.h",
    ],
    deps = [
        ":log",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "tracing",
    srcs = ["tracer.cc"],
    hdrs = [
        "timeline.h",
        "tracer.h",
    ],
    implementation_deps = [":history"],
    visibility = [
        "//core/session/tests:__pkg__",
        "//core/training:__pkg__",
        "//tools/weft/trace:__pkg__",
    ],
    deps = ["//core/session"],
)

cc_test(
    name = "history_test",
    srcs = ["history_test.cc"],
    deps = [
        ":history",
        "@conda//:gtest_main",
    ],
)
