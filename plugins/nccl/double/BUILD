package(
    default_testonly = True,
    default_visibility = ["//visibility:public"],
)

cc_binary(
    name = "libweft_nccl_double.so",
    srcs = [
        "control.h",
        "fabric.cc",
        "fabric.h",
        "kernel.cc",
        "kernel.h",
        "misuse.h",
        "nccl.cc",
    ],
    # The name lets a test that links it share the copy that was opened by its path.
    linkopts = ["-Wl,-soname,libweft_nccl_double.so,-Bsymbolic-functions"],
    linkshared = True,
    deps = [
        "//plugins/cuda/double",
        "@cuda//:nccl_headers",
    ],
)

cc_library(
    name = "double",
    srcs = [":libweft_nccl_double.so"],
    hdrs = ["control.h"],
    deps = [
        "//plugins/cuda/double",
        "@cuda//:nccl_headers",
    ],
)

cc_test(
    name = "double_test",
    srcs = ["double_test.cc"],
    deps = [
        ":double",
        "//core/base:testing",
        "//plugins/cuda/double",
        "@conda//:gtest_main",
    ],
)
