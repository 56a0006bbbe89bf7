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
    visibility = ["//plugins:__subpackages__"],
    deps = ["//core/transport/sdk"],
)
