# A cc_test that depends on this runs inside the Soft-RoCE guest.
cc_library(
    name = "gtest_main",
    testonly = True,
    srcs = ["gtest_main.cc"],
    data = [
        "image.sh",
        "init",
        "run",
    ],
    visibility = ["//visibility:public"],
    deps = ["@conda//:gtest"],
    alwayslink = True,
)
