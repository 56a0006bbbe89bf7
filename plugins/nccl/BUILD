load("//core/transport/sdk:plugin.bzl", "weft_transport_plugin")
load(":nvcc_check.bzl", "nvcc_check")

package(default_visibility = [
    "//plugins/nccl:__subpackages__",
    "//tools/fuzz:__pkg__",
])

weft_transport_plugin(
    name = "nccl",
    srcs = ["plugin.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":transport",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "api",
    hdrs = ["api.h"],
    deps = [
        "//plugins/cuda/api:library",
        "@conda//:abseil",
        "@cuda//:nccl_headers",
    ],
)

cc_library(
    name = "communicator",
    srcs = [
        "communicator.cc",
        "group.cc",
        "group.h",
        "libraries.cc",
        "stream.cc",
        "work.cc",
    ],
    hdrs = [
        "communicator.h",
        "libraries.h",
        "stream.h",
        "work.h",
    ],
    deps = [
        ":api",
        "//core/transport/sdk",
        "//plugins/cuda/api:runtime",
        "@conda//:abseil",
    ],
)

# The files that drive NCCL. They have no device code, so the host's compiler builds what ships.
nvcc_check(
    name = "nvcc_check",
    srcs = [
        "communicator.cc",
        "group.cc",
    ],
    library = ":communicator",
)

cc_library(
    name = "sequencer",
    srcs = [
        "protocol.cc",
        "sequencer.cc",
    ],
    hdrs = [
        "protocol.h",
        "sequencer.h",
    ],
    deps = [
        "//core/transport/sdk",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "transport",
    srcs = [
        "collective_calls.cc",
        "collective_calls.h",
        "formation.cc",
        "formation.h",
        "gpu_claim.cc",
        "gpu_claim.h",
        "mailbox.h",
        "nccl_transport.cc",
        "schedule.cc",
        "schedule.h",
        "team.cc",
        "team.h",
        "team_context.h",
        "transfers.cc",
        "transfers.h",
    ],
    hdrs = ["nccl_transport.h"],
    deps = [
        ":communicator",
        ":sequencer",
        "//core/transport/sdk",
        "//plugins/support:proof",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "sequencer_test",
    srcs = ["sequencer_test.cc"],
    deps = [
        ":sequencer",
        "@conda//:gtest_main",
    ],
)
