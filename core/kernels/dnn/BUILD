load(":copts.bzl", "VECTOR_COPTS")

package(default_visibility = ["//core/kernels:__subpackages__"])

cc_library(
    name = "rows",
    srcs = ["rows.cc"],
    hdrs = [
        "activation.h",
        "rows.h",
        "vectorized.h",
    ],
    copts = VECTOR_COPTS,
)

cc_library(
    name = "avx2_products",
    srcs = ["avx2_products.cc"],
    hdrs = ["avx2_products.h"],
    deps = [
        ":rows",
        "//core/base:status",
        "//core/base:threads",
        "//core/tensor",
    ],
)

cc_library(
    name = "row_product",
    srcs = ["row_product.cc"],
    hdrs = ["row_product.h"],
    copts = VECTOR_COPTS,
    deps = [
        ":rows",
        "//core/base:threads",
    ],
)

cc_library(
    name = "dnn",
    srcs = [
        "attention.cc",
        "channel_normalization.cc",
        "conv.cc",
        "conv_transpose.cc",
        "families.cc",
        "gate_function.cc",
        "gate_function.h",
        "matmul.cc",
        "max_indices.cc",
        "max_indices.h",
        "normalization.cc",
        "onednn.cc",
        "plain_product.cc",
        "plain_product.h",
        "pooling.cc",
        "product.cc",
        "recurrent.cc",
        "softmax.cc",
        "strided.cc",
        "window.cc",
    ],
    hdrs = [
        "families.h",
        "onednn.h",
        "product.h",
        "register.h",
        "softmax.h",
        "strided.h",
        "taps.h",
        "window.h",
    ],
    implementation_deps = [
        ":avx2_products",
        ":row_product",
    ],
    deps = [
        ":rows",
        "//core/base:status",
        "//core/base:threads",
        "//core/executor:kernel",
        "//core/graph",
        "//core/graph/rewrite:fused_ops",
        "//core/kernels:product_shape",
        "//core/kernels:support",
        "//core/tensor",
        "@conda//:onednn",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        "//core/executor:evaluate",
        "//core/kernels",
        "//core/kernels:testing",
    ],
)

cc_test(
    name = "dnn_test",
    srcs = [
        "avx2_products_test.cc",
        "fusion_test.cc",
        "kernels_test.cc",
        "layers_test.cc",
        "row_product_test.cc",
        "//core/kernels/vendor:microsoft_test.cc",
    ],
    deps = [
        ":avx2_products",
        ":dnn",
        ":row_product",
        ":testing",
        "//core/base:testing",
        "//core/base:threads",
        "//core/executor:evaluate",
        "//core/executor:scheduler",
        "//core/graph/rewrite:optimize",
        "//core/kernels",
        "//core/kernels:testing",
        "@conda//:gtest_main",
    ],
)
