# A whole cluster in one process, on a network that a seed makes misbehave. See simulation.h.

package(default_testonly = True)

cc_library(
    name = "scenario",
    srcs = [
        "journal.cc",
        "scenario.cc",
    ],
    hdrs = [
        "dice.h",
        "journal.h",
        "scenario.h",
    ],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "network",
    srcs = glob(["network/*.cc"]),
    hdrs = glob(["network/*.h"]),
    deps = [
        ":scenario",
        "//core/base:threads",
        "//core/comm",
        "//core/tensor",
        "//core/transport:registry",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "trial",
    srcs = ["trial.cc"],
    hdrs = ["trial.h"],
    deps = [
        ":network",
        "//core/tensor:memory_pool",
    ],
)

cc_library(
    name = "workloads",
    srcs = glob(["workloads/*.cc"]),
    hdrs = glob(["workloads/*.h"]),
    deps = [
        ":trial",
        "//core/session",
        "//core/session:model",
        "//core/session:worker",
        "//core/session/group",
        "//core/training:autograd",
        "//core/training:trainer_testing",
    ],
)

cc_library(
    name = "simulation",
    srcs = [
        "campaign.cc",
        "simulation.cc",
    ],
    hdrs = ["simulation.h"],
    deps = [":workloads"],
)

cc_binary(
    name = "simulate",
    srcs = ["main.cc"],
    deps = [":simulation"],
)

cc_test(
    name = "simulation_test",
    timeout = "long",  # For the sanitizers.
    srcs = ["simulation_test.cc"],
    deps = [
        ":network",
        ":simulation",
        "//core/transport/conformance",
        "@conda//:gtest_main",
    ],
)
