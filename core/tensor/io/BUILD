cc_library(
    name = "atomic_file",
    srcs = ["atomic_file.cc"],
    hdrs = ["atomic_file.h"],
    visibility = [
        "//core:__subpackages__",
        "//tools/weft:__subpackages__",
    ],
    deps = [
        "//core/base:file",
        "//core/base:future",
        "//core/base:status",
        "//core/base:units",
    ],
)

cc_library(
    name = "io",
    srcs = [
        "formats.h",
        "npy.cc",
        "npz.cc",
        "safetensors.cc",
        "tensor_file.cc",
        "tensor_proto.cc",
        "zip.cc",
        "zip.h",
    ],
    hdrs = ["tensor_file.h"],
    visibility = [
        "//core:__subpackages__",
        "//tools/fuzz:__pkg__",
    ],
    deps = [
        ":atomic_file",
        "//core/base:file",
        "//core/base:future",
        "//core/base:size_limits",
        "//core/base:status",
        "//core/base:units",
        "//core/tensor",
        "@conda//:json",
        "@conda//:protobuf",
        "@conda//:zlib",
    ],
)

filegroup(
    name = "testdata",
    srcs = glob(
        ["testdata/*"],
        exclude = ["testdata/*.py"],
    ),
    visibility = ["//tools/fuzz:__pkg__"],
)

cc_test(
    name = "tensor_file_test",
    srcs = ["tensor_file_test.cc"],
    data = [":testdata"],
    deps = [
        ":io",
        "//core/base:testing",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "huge_file_test",
    size = "large",
    srcs = ["huge_file_test.cc"],
    tags = ["huge"],
    deps = [
        ":io",
        "//core/base:testing",
        "//core/base:units",
        "@conda//:gtest_main",
    ],
)
