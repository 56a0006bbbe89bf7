package(default_visibility = ["//core/training:__subpackages__"])

cc_library(
    name = "tape",
    srcs = [
        "backward_pass.cc",
        "backward_pass.h",
        "pass_graphs.cc",
        "pass_graphs.h",
        "programs.cc",
        "programs.h",
        "tape.cc",
    ],
    hdrs = [
        "once_map.h",
        "tape.h",
    ],
    deps = [
        "//core/base:fork",
        "//core/graph/gradients",
        "//core/training:call_lock",
        "//core/training:context_lease",
        "//core/training:placed_model",
    ],
)

cc_library(
    name = "cases",
    testonly = True,
    srcs = [
        "contexts_test.cc",
        "gradients_test.cc",
        "test_models.cc",
        "test_models.h",
        "variables_test.cc",
    ],
    deps = [
        ":tape",
        "//core/session/tests:cluster_fixture",
        "//core/session/tests:test_device",
        "//core/training:autograd",
        "//core/training:placed_model",
        "//core/training:worker_state",
    ],
    alwayslink = True,
)

cc_test(
    name = "threads_test",
    timeout = "long",  # For the sanitizers.
    args = ["--gtest_filter=Threads*"],
    deps = [":cases"],
)

# Processes find each other through gRPC, which is not built for ThreadSanitizer.
cc_test(
    name = "processes_test",
    timeout = "long",  # For the sanitizers.
    args = ["--gtest_filter=-Threads*"],
    tags = ["notsan"],
    deps = [":cases"],
)
