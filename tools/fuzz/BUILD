# tools/fuzz/run builds each NAME_fuzzer with Clang, as the target NAME.

package(default_testonly = True)

cc_library(
    name = "fuzzer",
    srcs = ["fuzzer.cc"],
    hdrs = ["fuzzer.h"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "libfuzzer_entry",
    srcs = ["libfuzzer_entry.cc"],
    deps = [":fuzzer"],
)

cc_library(
    name = "models",
    srcs = ["models.cc"],
    hdrs = ["models.h"],
    deps = [
        "//core/graph:graph_codec",
        "//core/graph:onnx_import",
        "//core/graph:test_graphs",
        "@conda//:onnx",
    ],
)

cc_library(
    name = "tensor_file_fuzzer",
    srcs = ["tensor_file_fuzzer.cc"],
    data = ["//core/tensor/io:testdata"],
    deps = [
        ":fuzzer",
        "//core/base:test_files",
        "//core/tensor/io",
    ],
    alwayslink = True,
)

cc_library(
    name = "manifest_fuzzer",
    srcs = ["manifest_fuzzer.cc"],
    deps = [
        ":fuzzer",
        "//core/training:checkpoint",
    ],
    alwayslink = True,
)

cc_library(
    name = "model_fuzzer",
    srcs = ["model_fuzzer.cc"],
    deps = [
        ":fuzzer",
        ":models",
    ],
    alwayslink = True,
)

cc_library(
    name = "node_fuzzer",
    srcs = ["node_fuzzer.cc"],
    deps = [
        ":fuzzer",
        ":models",
    ],
    alwayslink = True,
)

cc_library(
    name = "graph_fuzzer",
    srcs = ["graph_fuzzer.cc"],
    deps = [
        ":fuzzer",
        ":models",
        "//core/graph/rewrite:optimize",
    ],
    alwayslink = True,
)

cc_library(
    name = "link_fuzzer",
    srcs = ["link_fuzzer.cc"],
    deps = [
        ":fuzzer",
        "//core/comm:control",
    ],
    alwayslink = True,
)

cc_library(
    name = "transport_fuzzer",
    srcs = ["transport_fuzzer.cc"],
    data = [
        "//plugins/grpc:libweft_grpc.so",
        "//plugins/shm:libweft_shm.so",
        "//plugins/tcp:libweft_tcp.so",
    ],
    deps = [
        ":fuzzer",
        "//core/transport/conformance:host",
        "//plugins/gdr:wire",
        "//plugins/nccl:sequencer",
        "//plugins/shm:channel",
    ],
    alwayslink = True,
)

cc_test(
    name = "replay_test",
    srcs = ["replay_test.cc"],
    data = glob(["findings/**"]),
    tags = ["notsan"],
    deps = [
        ":graph_fuzzer",
        ":link_fuzzer",
        ":manifest_fuzzer",
        ":model_fuzzer",
        ":node_fuzzer",
        ":tensor_file_fuzzer",
        ":transport_fuzzer",
        "//core/base:test_files",
        "@conda//:gtest_main",
    ],
)
