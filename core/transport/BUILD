package(default_visibility = ["//core:__subpackages__"])

cc_library(
    name = "install_paths",
    srcs = [
        "install_paths.cc",
        "shared_object.cc",
    ],
    hdrs = [
        "install_paths.h",
        "shared_object.h",
    ],
    linkopts = ["-ldl"],
    visibility = [
        "//core:__subpackages__",
        "//tools/weft:__subpackages__",
    ],
    deps = ["//core/base:status"],
)

cc_library(
    name = "registry",
    srcs = [
        "exported_environment.cc",
        "exported_environment.h",
        "inproc.cc",
        "inproc.h",
        "inproc_inbox.h",
        "loader.cc",
        "registry.cc",
    ],
    hdrs = [
        "loader.h",
        "plugin_info.h",
        "registry.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":install_paths",
        "//core/base:status",
        "//core/transport/sdk",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "device_table",
    srcs = ["device_table.cc"],
    hdrs = ["device_table.h"],
    # Plugins' tests lend it to their transports.
    visibility = [
        "//core:__subpackages__",
        "//plugins:__subpackages__",
    ],
    deps = [
        ":registry",
        "//core/tensor:device",
    ],
)

cc_test(
    name = "registry_test",
    srcs = ["registry_test.cc"],
    data = ["//core/transport/testdata:plugin"],
    deps = [
        ":install_paths",
        ":registry",
        "//core/base:testing",
        "//core/transport/conformance",
        "//core/transport/sdk",
        "@conda//:gtest_main",
    ],
)
