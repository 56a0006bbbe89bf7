# What nanobind recommends: bindings are large, and are not where the time goes.
COPTS = ["-Os"]

cc_library(
    name = "gil",
    srcs = [
        "errors.cc",
        "gil.cc",
        "loans.cc",
    ],
    hdrs = [
        "errors.h",
        "gil.h",
        "loans.h",
    ],
    copts = COPTS,
    # nanobind's symbols are hidden, so this cannot be a shared library of its own.
    linkstatic = True,
    deps = [
        "//core:tensorweft",
        "@conda//:abseil",
        "@python//:nanobind",
    ],
)

cc_binary(
    name = "_core.so",
    srcs = [
        "binding.h",
        "cluster.cc",
        "dlpack.cc",
        "future.cc",
        "group.cc",
        "module.cc",
        "session.cc",
        "tensor.cc",
        "training.cc",
    ],
    additional_linker_inputs = ["exports.lds"],
    copts = COPTS,
    linkopts = ["-Wl,--version-script=$(location exports.lds)"],
    linkshared = True,
    visibility = ["//python:__pkg__"],
    deps = [
        ":gil",
        "//core/base:fork",
        "//core/session/group",
    ],
)

cc_test(
    name = "gil_test",
    srcs = ["gil_test.cc"],
    data = ["//plugins"],
    tags = ["notsan"],
    deps = [
        ":gil",
        "//core/base:testing",
        "@conda//:gtest_main",
        "@python//:library",
    ],
)
