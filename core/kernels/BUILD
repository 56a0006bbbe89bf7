package(default_visibility = [
    "//core/kernels:__subpackages__",
    "//plugins/cuda:__subpackages__",
])

cc_library(
    name = "kernels",
    srcs = ["builtin.cc"],
    hdrs = ["builtin.h"],
    visibility = [
        "//core:__subpackages__",
        "//plugins/cuda:__subpackages__",
    ],
    deps = [
        ":families",
        "//core/executor:kernel",
        "//core/kernels/dnn",
    ],
)

cc_library(
    name = "families",
    srcs = [
        "arithmetic.cc",
        "cast.cc",
        "cast.h",
        "gather.cc",
        "generators.cc",
        "layout.cc",
        "logic.cc",
        "padding.cc",
        "reductions.cc",
        "scalar_math.h",
        "unary.cc",
        "views.cc",
    ],
    hdrs = [
        "families.h",
        "gather.h",
        "layout.h",
    ],
    deps = [
        ":loops",
        ":support",
        "//core/base:threads",
    ],
)

cc_library(
    name = "loops",
    srcs = [
        "elementwise.cc",
        "strided.cc",
    ],
    hdrs = [
        "elementwise.h",
        "strided.h",
    ],
    deps = [
        ":float_loops",
        ":support",
        "//core/base:threads",
    ],
)

INSTRUCTION_SETS = {
    "Baseline": [],
    "Avx2": [
        "-mavx2",
        "-mfma",
    ],
    "Avx512": [
        "-mavx512bw",
        "-mavx512dq",
        "-mavx512f",
        "-mavx512vl",
        "-mfma",
    ],
}

cc_library(
    name = "float_loops",
    srcs = ["float_loops.cc"],
    hdrs = ["float_loops.h"],
    deps = [":float_loops_" + name.lower() for name in INSTRUCTION_SETS],
)

[cc_library(
    name = "float_loops_" + name.lower(),
    srcs = [
        "float_loops.h",
        "float_loops_variant.cc",
    ],
    # At -O2, GCC does not vectorise the loops that are written without Eigen.
    copts = flags + ["-O3"],
    local_defines = [
        "Eigen=WeftEigen" + name,
        "WEFT_LOOPS=k%sLoops" % name,
    ],
    visibility = ["//visibility:private"],
    deps = ["@conda//:eigen"],
) for name, flags in INSTRUCTION_SETS.items()]

cc_library(
    name = "support",
    srcs = ["support.cc"],
    hdrs = ["support.h"],
    deps = [
        "//core/base:status",
        "//core/executor:kernel",
        "//core/tensor",
    ],
)

cc_library(
    name = "product_shape",
    srcs = ["product_shape.cc"],
    hdrs = ["product_shape.h"],
    deps = [":support"],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    visibility = [
        "//core:__subpackages__",
        "//plugins/cuda:__subpackages__",
    ],
    deps = [
        ":kernels",
        "//core/base:testing",
        "//core/executor:evaluate",
    ],
)

cc_test(
    name = "kernels_test",
    srcs = [
        "elementwise_test.cc",
        "float_loops_test.cc",
        "movement_test.cc",
        "reductions_test.cc",
    ],
    deps = [
        ":float_loops",
        ":kernels",
        ":testing",
        "//core/base:threads",
        "//core/executor:evaluate",
        "@conda//:gtest_main",
    ],
)
