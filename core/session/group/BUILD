package(default_visibility = [
    "//core:__pkg__",
    "//core/session:__subpackages__",
    "//core/simulation:__pkg__",
    "//core/training:__subpackages__",
    "//python/binding:__pkg__",
])

cc_library(
    name = "address",
    srcs = ["address.cc"],
    hdrs = ["address.h"],
    visibility = [
        "//core/session:__subpackages__",
        "//tools/weft/job:__pkg__",
    ],
    deps = [
        "//core/base:file",
        "//core/base:status",
    ],
)

cc_library(
    name = "group",
    srcs = [
        "closures.cc",
        "closures.h",
        "formation.cc",
        "group.cc",
        "group_state.cc",
        "join.cc",
        "join.h",
        "membership.cc",
        "membership.h",
        "notes.h",
        "registrar.cc",
        "registrar.h",
        "send_buffer.cc",
        "send_buffer.h",
        "traffic.cc",
        "traffic_closing.cc",
        "traffic_deadlines.cc",
    ],
    hdrs = [
        "formation.h",
        "group_state.h",
        "traffic.h",
        "//core/session:group.h",
    ],
    implementation_deps = ["//core/session/launcher"],
    deps = [
        ":address",
        "//core/base:copy",
        "//core/base:fork",
        "//core/base:future",
        "//core/base:threads",
        "//core/base:topology",
        "//core/base:units",
        "//core/comm",
        "//core/comm/collectives",
        "//core/session:access",
        "//core/session/diagnosis",
        "//core/tensor:memory_pool",
    ],
)

# For the command, which adds to what it learns from a launcher.
cc_library(
    name = "join",
    hdrs = ["join.h"],
    visibility = ["//tools/weft:__subpackages__"],
    deps = [
        ":group",
        "//core/session/launcher",
    ],
)
