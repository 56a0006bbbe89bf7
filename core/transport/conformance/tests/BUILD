# Tests of the suite itself.

load("//core/transport/sdk:plugin.bzl", "weft_transport_plugin")

package(default_testonly = True)

weft_transport_plugin(
    name = "broken",
    srcs = ["broken_plugin.cc"],
    target = "broken",
    deps = ["//core/transport/sdk"],
)

weft_transport_plugin(
    name = "future",
    srcs = ["future_plugin.cc"],
    target = "future",
    deps = ["//core/transport/sdk"],
)

# A shared library with no entry function.
cc_binary(
    name = "libweft_mute.so",
    linkshared = True,
)

cc_test(
    name = "command_test",
    size = "large",
    srcs = ["command_test.cc"],
    data = [
        ":broken",
        ":future",
        ":libweft_mute.so",
        "//examples/transport:plugin",
    ],
    tags = ["notsan"],
    deps = [
        "//core/base:testing",
        "//tools/weft/tests:helpers",
        "@conda//:json",
    ],
)

cc_test(
    name = "gpu_test",
    srcs = ["gpu_test.cc"],
    deps = [
        "//core/tensor:simulated_device",
        "//core/transport/conformance",
        "//core/transport/sdk",
        "@conda//:gtest_main",
    ],
)
