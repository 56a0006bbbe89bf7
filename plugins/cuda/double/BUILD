package(
    default_testonly = True,
    default_visibility = ["//visibility:public"],
)

# Stands in for both libcudart and libcublas.
cc_binary(
    name = "libweft_cuda_double.so",
    srcs = [
        "blas.cc",
        "control.h",
        "driver.cc",
        "launch.cc",
        "machine.cc",
        "machine.h",
        "runtime.cc",
    ],
    # The name lets a library that links it share the copy that was opened by its path.
    linkopts = ["-Wl,-soname,libweft_cuda_double.so,-Bsymbolic-functions"],
    linkshared = True,
    deps = [
        "//plugins/cuda/device_code",
        "@cuda//:headers",
    ],
)

cc_library(
    name = "double",
    srcs = [":libweft_cuda_double.so"],
    hdrs = ["control.h"],
    deps = ["@cuda//:headers"],
)
