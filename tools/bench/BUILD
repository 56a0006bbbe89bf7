cc_binary(
    name = "contexts",
    srcs = ["contexts.cc"],
    deps = ["//core/training:worker_state"],
)
