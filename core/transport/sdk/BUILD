package(default_visibility = ["//visibility:public"])

exports_files(["exports.lds"])

# All that a transport plugin depends on: headers that need only C++17.
cc_library(
    name = "sdk",
    hdrs = [
        "abi.h",
        "callback.h",
        "drain.h",
        "export.h",
        "imported_environment.h",
        "marshal.h",
        "status.h",
        "transport.h",
    ],
)

# For builds outside Bazel.
filegroup(
    name = "headers",
    srcs = glob(["*.h"]),
)
