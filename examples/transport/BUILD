load("//core/transport/conformance:conformance.bzl", "weft_conformance_test")
load("//core/transport/sdk:plugin.bzl", "weft_transport_plugin")

SOURCES = [
    "connection.cc",
    "connection.h",
    "example_transport.cc",
]

weft_transport_plugin(
    name = "example",
    srcs = SOURCES,
    visibility = ["//visibility:public"],
    deps = ["//core/transport/sdk"],
)

weft_conformance_test(
    name = "conformance_test",
    plugin = ":plugin",
)

sh_test(
    name = "outside_build_test",
    srcs = ["outside_build_test.sh"],
    data = SOURCES + [
        "//core/transport/sdk:headers",
        "//examples/digits",
        "//tools/weft",
    ],
)
