cc_library(
    name = "metrics",
    srcs = [
        "families.cc",
        "serve.cc",
    ],
    hdrs = [
        "families.h",
        "serve.h",
    ],
    visibility = ["//tools/weft:__subpackages__"],
    deps = [
        "//core:tensorweft",
        "//core/session:worker",
        "//core/transport:install_paths",
        "//plugins/metrics:exporter",
        "//tools/weft:text",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "families_test",
    size = "small",
    srcs = ["families_test.cc"],
    deps = [
        ":metrics",
        "@conda//:gtest_main",
        "@prometheus",
    ],
)
