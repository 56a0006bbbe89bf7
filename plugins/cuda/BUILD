package(default_visibility = ["//visibility:public"])

cc_binary(
    name = "libweft-device-cuda.so",
    srcs = ["plugin.cc"],
    additional_linker_inputs = ["exports.lds"],
    linkopts = ["-Wl,--version-script=$(location exports.lds),--no-undefined"],
    linkshared = True,
    deps = [
        "//core/executor:device_plugin",
        "//plugins/cuda/device",
        "//plugins/cuda/kernels",
    ],
)

# Programs put this in `data`.
filegroup(
    name = "plugin",
    srcs = ["libweft-device-cuda.so"],
    data = ["libweft-device-cuda.so"],
)

cc_binary(
    name = "check",
    srcs = ["//plugins/cuda/checks:main.cc"],
    data = [":plugin"],
    deps = [
        "//core/base:units",
        "//plugins/cuda/checks",
    ],
)
