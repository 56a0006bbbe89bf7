# CMake builds this folder. The target lets the linters and editors see its source.
cc_binary(
    name = "run_model",
    srcs = ["run_model.cc"],
    data = ["//tools/weft"],
    deps = [
        "//core:tensorweft",
        "@conda//:abseil",
    ],
)
