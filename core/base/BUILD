package(default_visibility = [
    "//core:__subpackages__",
    "//plugins/cuda:__subpackages__",
])

cc_library(
    name = "status",
    srcs = ["status.cc"],
    hdrs = ["status.h"],
    deps = ["@conda//:abseil"],
)

# It needs only the standard library, so that a plugin may use it.
cc_library(
    name = "copy",
    srcs = ["copy.cc"],
    hdrs = ["copy.h"],
    visibility = [
        "//core:__subpackages__",
        "//plugins/shm:__pkg__",
    ],
)

cc_library(
    name = "future",
    srcs = [
        "cancellation.cc",
        "future.cc",
        "wait_hook.cc",
    ],
    hdrs = [
        "cancellation.h",
        "future.h",
        "wait_hook.h",
    ],
    implementation_deps = [":fork"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "threads",
    srcs = [
        "parallel_for.cc",
        "thread_pool.cc",
        "timer.cc",
    ],
    hdrs = [
        "parallel_for.h",
        "spin.h",
        "thread_pool.h",
        "timer.h",
    ],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "glob",
    hdrs = ["glob.h"],
)

cc_library(
    name = "units",
    srcs = ["units.cc"],
    hdrs = ["units.h"],
    deps = [":status"],
)

cc_library(
    name = "size_limits",
    srcs = ["size_limits.cc"],
    hdrs = ["size_limits.h"],
    deps = [
        ":status",
        "@conda//:protobuf",
    ],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = [":status"],
)

cc_library(
    name = "topology",
    srcs = [
        "cgroup.cc",
        "topology.cc",
    ],
    hdrs = [
        "cgroup.h",
        "topology.h",
    ],
    visibility = [
        "//core:__subpackages__",
        "//plugins/cuda:__subpackages__",
        "//tools/weft:__subpackages__",
    ],
    deps = [
        "@conda//:abseil",
        "@conda//:hwloc",
    ],
)

cc_library(
    name = "test_files",
    testonly = True,
    srcs = ["test_files.cc"],
    hdrs = ["test_files.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        "@conda//:abseil",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":status",
        "@conda//:gtest",
    ],
)

# The only target that needs OpenMP's runtime. Nothing else in the library depends on it.
cc_library(
    name = "openmp_team",
    srcs = ["openmp_team.cc"],
    hdrs = ["openmp_team.h"],
    copts = ["-fopenmp"],
    linkopts = ["-fopenmp"],
    visibility = ["//visibility:public"],
    deps = [
        ":threads",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "parallel_for_suite",
    testonly = True,
    hdrs = ["parallel_for_suite.h"],
    visibility = ["//visibility:private"],
    deps = [
        ":testing",
        ":threads",
        ":topology",
        ":units",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "base_test",
    srcs = [
        "copy_test.cc",
        "future_test.cc",
        "sharded_map_test.cc",
        "size_limits_test.cc",
        "system_test.cc",
        "threads_test.cc",
        "wait_hook_test.cc",
    ],
    deps = [
        ":copy",
        ":file",
        ":future",
        ":parallel_for_suite",
        ":sharded_map",
        ":size_limits",
        ":testing",
        ":threads",
        ":topology",
        ":units",
        "@conda//:gtest_main",
    ],
)

cc_test(
    name = "openmp_team_test",
    srcs = ["openmp_team_test.cc"],
    # Threads that spin at a barrier would keep the others from the cores of a busy machine.
    env = {"OMP_WAIT_POLICY": "passive"},
    # ThreadSanitizer cannot see libgomp's barriers.
    tags = ["notsan"],
    deps = [
        ":openmp_team",
        ":parallel_for_suite",
        "@conda//:gtest_main",
    ],
)

cc_library(
    name = "sharded_map",
    hdrs = ["sharded_map.h"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "fork",
    srcs = ["fork.cc"],
    hdrs = ["fork.h"],
    visibility = [
        "//core:__subpackages__",
        "//python/binding:__pkg__",
    ],
    deps = ["@conda//:abseil"],
)
