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
        ":linear_algebra",
        ":widening",
        "//core/executor:control_flow",
        "//core/executor:kernel",
        "//core/kernels/dnn",
        "//core/kernels/gradients",
        "//core/kernels/quantized",
        "//core/kernels/training",
        "//core/kernels/vendor",
    ],
)

cc_library(
    name = "families",
    srcs = [
        "activations.cc",
        "arithmetic.cc",
        "bitwise.cc",
        "blocks.cc",
        "cast.cc",
        "choice.h",
        "cumulative.cc",
        "detection.cc",
        "extremes.cc",
        "fft.cc",
        "fft.h",
        "gather.cc",
        "generators.cc",
        "grid_sample.cc",
        "layout.cc",
        "lines.h",
        "logic.cc",
        "padding.cc",
        "random.cc",
        "random.h",
        "reductions.cc",
        "resize.cc",
        "resize_axis.cc",
        "resize_axis.h",
        "scatter.cc",
        "selection.cc",
        "spectra.cc",
        "unary.cc",
        "views.cc",
    ],
    hdrs = [
        "cast.h",
        "families.h",
        "gather.h",
        "layout.h",
        "reductions.h",
    ],
    deps = [
        ":loops",
        ":product_shape",
        ":support",
        "//core/base:threads",
    ],
)

cc_library(
    name = "linear_algebra",
    srcs = [
        "einsum_equation.cc",
        "einsum_equation.h",
        "linear_algebra.cc",
    ],
    deps = [
        ":families",
        ":loops",
        "//core/base:threads",
        "//core/kernels/dnn",
    ],
)

cc_library(
    name = "widening",
    srcs = ["widening.cc"],
    hdrs = ["widening.h"],
    deps = [
        ":families",
        ":loops",
        "//core/executor:kernel",
    ],
)

cc_library(
    name = "loops",
    srcs = [
        "elementwise.cc",
        "shared_loops.cc",
        "strided.cc",
    ],
    hdrs = [
        "element_types.h",
        "elementwise.h",
        "scalar_math.h",
        "shared_loops.h",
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
        "-mf16c",
        "-mfma",
    ],
    "Avx512": [
        "-mavx512bw",
        "-mavx512dq",
        "-mavx512f",
        "-mavx512vl",
        "-mf16c",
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
        "edges_test.cc",
        "elementwise_test.cc",
        "float_loops_test.cc",
        "movement_test.cc",
        "reductions_test.cc",
        "widening_test.cc",
    ],
    deps = [
        ":float_loops",
        ":kernels",
        ":support",
        ":testing",
        ":widening",
        "//core/base:threads",
        "//core/executor:evaluate",
        "@conda//:gtest_main",
    ],
)
