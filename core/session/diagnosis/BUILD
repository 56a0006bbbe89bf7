package(default_visibility = [
    "//core/session:__subpackages__",
    "//tools/fuzz:__pkg__",
])

cc_library(
    name = "explain",
    srcs = [
        "activity.cc",
        "explain.cc",
    ],
    hdrs = [
        "activity.h",
        "explain.h",
    ],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "diagnosis",
    srcs = [
        "group_waits.cc",
        "roll_calls.cc",
    ],
    hdrs = [
        "group_waits.h",
        "roll_calls.h",
    ],
    deps = [
        ":explain",
        "//core/base:future",
        "//core/base:threads",
        "//core/comm/collectives",
    ],
)

cc_test(
    name = "explain_test",
    srcs = ["explain_test.cc"],
    deps = [
        ":explain",
        "@conda//:gtest_main",
    ],
)
