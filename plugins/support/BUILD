package(default_visibility = [
    "//plugins:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "support",
    srcs = [
        "system.cc",
        "tcp_socket.cc",
    ],
    hdrs = [
        "system.h",
        "tcp_socket.h",
    ],
    deps = ["//core/transport/sdk"],
)

cc_library(
    name = "front_door",
    srcs = ["front_door.cc"],
    hdrs = ["front_door.h"],
    deps = [
        ":support",
        "//core/transport/sdk",
    ],
)

cc_library(
    name = "proof",
    srcs = ["proof.cc"],
    hdrs = ["proof.h"],
    deps = ["@conda//:crypto"],
)

cc_library(
    name = "test_authority",
    testonly = True,
    srcs = ["test_authority.cc"],
    hdrs = ["test_authority.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        "//core/base:test_files",
        "@conda//:abseil",
        "@conda//:crypto",
    ],
)

cc_library(
    name = "test_caller",
    testonly = True,
    srcs = ["test_caller.cc"],
    hdrs = ["test_caller.h"],
    deps = [
        ":support",
        "@conda//:abseil",
    ],
)
