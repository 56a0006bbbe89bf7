package(default_visibility = ["//core:__subpackages__"])

cc_library(
    name = "lifeline",
    srcs = ["lifeline.cc"],
    hdrs = ["lifeline.h"],
    visibility = ["//visibility:private"],
    deps = [
        "//core/base:future",
        "//core/base:status",
    ],
)

cc_library(
    name = "local_workers",
    srcs = [
        "local_workers.cc",
        "worker_process.cc",
        "worker_process.h",
    ],
    hdrs = ["local_workers.h"],
    implementation_deps = ["//core/transport:registry"],
    deps = [
        ":lifeline",
        "//core/base:file",
        "//core/base:status",
        "//core/session:access",
        "//core/transport:install_paths",
    ],
)

cc_library(
    name = "serve",
    srcs = ["serve.cc"],
    hdrs = ["serve.h"],
    deps = [
        ":lifeline",
        "//core/base:status",
        "//core/session:worker",
    ],
)
