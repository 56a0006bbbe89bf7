# CMake builds this folder. The target lets the linters and editors see its source.
cc_binary(
    name = "team",
    srcs = ["team.cc"],
    deps = [
        "//core:tensorweft",
        "//core/base:openmp_team",
        "@conda//:abseil",
    ],
)
