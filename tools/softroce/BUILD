filegroup(
    name = "scripts",
    srcs = [
        "image.sh",
        "init",
        "run",
    ],
    visibility = ["//python/tests:__pkg__"],
)

# A cc_test that depends on this runs inside the Soft-RoCE guest.
cc_library(
    name = "gtest_main",
    testonly = True,
    srcs = ["gtest_main.cc"],
    data = [":scripts"],
    visibility = ["//visibility:public"],
    deps = ["@conda//:gtest"],
    alwayslink = True,
)

cc_binary(
    name = "sample",
    testonly = True,
    srcs = ["sample_test.cc"],
    deps = [":gtest_main"],
)

sh_test(
    name = "skip_test",
    size = "small",
    srcs = ["skip_test.sh"],
    args = ["$(rootpath :sample)"],
    data = [":sample"],
)
