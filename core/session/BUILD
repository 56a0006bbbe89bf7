load("//third_party:proto.bzl", "weft_proto_library")

package(default_visibility = [
    "//core:__pkg__",
    "//core/session:__subpackages__",
    "//core/simulation:__pkg__",
    "//core/training:__subpackages__",
])

exports_files(
    ["group.h"],
    visibility = ["//core/session/group:__pkg__"],
)

weft_proto_library(
    name = "protocol",
    src = "protocol.proto",
)

weft_proto_library(
    name = "snapshot_proto",
    src = "snapshot.proto",
    visibility = ["//visibility:private"],
)

cc_library(
    name = "credentials",
    hdrs = ["credentials.h"],
)

cc_library(
    name = "access",
    srcs = ["access.cc"],
    hdrs = ["access.h"],
    visibility = [
        "//core/session:__subpackages__",
        "//tools/weft:__subpackages__",
    ],
    deps = [
        ":credentials",
        "//core/base:file",
        "//core/base:status",
        "//core/comm:control",
    ],
)

cc_library(
    name = "patience",
    hdrs = ["patience.h"],
    deps = ["//core/base:topology"],
)

cc_library(
    name = "weight_transfer",
    srcs = ["weight_transfer.cc"],
    hdrs = ["weight_transfer.h"],
    deps = ["//core/graph"],
)

cc_library(
    name = "default_kernels",
    hdrs = ["default_kernels.h"],
    deps = ["//core/kernels"],
)

cc_library(
    name = "collective_kernels",
    srcs = ["collective_kernels.cc"],
    hdrs = ["collective_kernels.h"],
    deps = [
        "//core/comm/collectives",
        "//core/executor:kernel",
        "//core/graph:collective_ops",
    ],
)

cc_library(
    name = "devices",
    srcs = ["devices.cc"],
    hdrs = ["devices.h"],
    deps = [
        "//core/executor:device_registry",
        "//core/transport:registry",
    ],
)

cc_library(
    name = "model",
    srcs = [
        "graph_builder.cc",
        "model.cc",
    ],
    hdrs = [
        "graph_builder.h",
        "model.h",
        "model_state.h",
    ],
    deps = [
        ":default_kernels",
        "//core/executor:device_placement",
        "//core/executor:device_registry",
        "//core/executor:evaluate",
        "//core/graph:onnx_import",
        "//core/graph:planner",
    ],
)

cc_library(
    name = "worker",
    srcs = glob([
        "server/*.cc",
        "server/*.h",
    ]),
    hdrs = [
        "hosted_service.h",
        "server/device_work.h",
        "server/quota.h",
        "server/resources.h",
        "server/snapshot.h",
        "server/snapshot_codec.h",
        "server/start_worker.h",
        "server/step_counter.h",
        "server/worker_control.h",
        "worker.h",
    ],
    implementation_deps = [":snapshot_proto"],
    visibility = [
        "//core:__pkg__",
        "//core/session:__subpackages__",
        "//core/simulation:__pkg__",
        "//core/training:__subpackages__",
        "//plugins/metrics:__pkg__",
        "//tools/weft:__subpackages__",
    ],
    deps = [
        ":access",
        ":collective_kernels",
        ":default_kernels",
        ":patience",
        ":protocol",
        ":weight_transfer",
        "//core/base:fork",
        "//core/base:size_limits",
        "//core/base:topology",
        "//core/comm",
        "//core/executor:device_placement",
        "//core/executor:device_registry",
        "//core/executor:evaluate",
        "//core/executor:scheduler",
        "//core/graph:graph_codec",
        "//core/graph/rewrite:optimize",
        "//core/session/diagnosis",
        "//core/session/group:address",
        "//core/session/tracing:recorder",
        "//core/tensor:memory_pool",
    ],
)

cc_library(
    name = "session",
    srcs = glob([
        "client/*.cc",
        "client/*.h",
    ]),
    hdrs = [
        "buffer.h",
        "client/cluster_state.h",
        "client/deployment.h",
        "client/dispatch.h",
        "client/session_delegate.h",
        "cluster.h",
        "lockstep.h",
        "session.h",
    ],
    implementation_deps = ["//core/session/progress"],
    deps = [
        ":access",
        ":collective_kernels",
        ":model",
        ":patience",
        ":protocol",
        ":weight_transfer",
        ":worker",
        "//core/base:fork",
        "//core/base:topology",
        "//core/comm",
        "//core/graph:graph_codec",
        "//core/graph:planner",
        "//core/session/diagnosis",
        "//core/session/group",
        "//core/session/local:local_workers",
        "//core/session/tracing:recorder",
        "//core/tensor:memory_pool",
        "//core/transport:registry",
    ],
)

cc_test(
    name = "access_test",
    srcs = ["access_test.cc"],
    deps = [
        ":access",
        "//core/base:test_files",
        "//core/base:testing",
        "@conda//:gtest_main",
    ],
)
