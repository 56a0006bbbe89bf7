load("@cuda//:defs.bzl", "CUDA_BLAS_LIBRARY", "CUDA_RUNTIME_LIBRARY")
load("//plugins/cuda/double:defs.bzl", "CUDA_DOUBLE_DATA", "CUDA_DOUBLE_ENV")

cc_test(
    name = "device_test",
    srcs = [
        "device_test.cc",
        "kernels_test.cc",
    ],
    data = CUDA_DOUBLE_DATA + ["//plugins/cuda:plugin"],
    env = CUDA_DOUBLE_ENV,
    deps = [
        "//core/base:file",
        "//core/base:testing",
        "//plugins/cuda/checks",
        "//plugins/cuda/device",
        "//plugins/cuda/double",
        "@conda//:gtest_main",
    ],
)

# The program that checks a real GPU, on the double.
sh_test(
    name = "check_test",
    srcs = ["check_test.sh"],
    args = ["$(rootpath //plugins/cuda:check)"],
    data = CUDA_DOUBLE_DATA + ["//plugins/cuda:check"],
    env = CUDA_DOUBLE_ENV,
)

# NVIDIA's libraries map memory where the sanitizers keep their own.
cc_test(
    name = "toolkit_test",
    srcs = ["toolkit_test.cc"],
    data = ["//plugins/cuda:plugin"],
    env = {
        "WEFT_CUDA_BLAS_LIBRARY": CUDA_BLAS_LIBRARY,
        "WEFT_CUDA_RUNTIME_LIBRARY": CUDA_RUNTIME_LIBRARY,
    },
    tags = [
        "noasan",
        "notsan",
    ],
    deps = [
        "//core/base:testing",
        "//core/executor:device_registry",
        "//plugins/cuda/api:blas",
        "//plugins/cuda/api:runtime",
        "//plugins/cuda/device_code",
        "//plugins/cuda/device_code:fatbin",
        "@conda//:gtest_main",
    ],
)

cc_library(
    name = "model_cases",
    testonly = True,
    srcs = [
        "models.cc",
        "models.h",
        "models_test.cc",
    ],
    copts = ["-O0"],
    deps = [
        "//core:tensorweft",
        "//core/base:testing",
        "//core/kernels:testing",
        "//plugins/cuda/double",
        "@conda//:gtest_main",
    ],
    alwayslink = True,
)

cc_test(
    name = "models_test",
    args = ["--gtest_filter=-Processes*"],
    data = CUDA_DOUBLE_DATA + ["//plugins/cuda:plugin"],
    env = CUDA_DOUBLE_ENV,
    deps = [":model_cases"],
)

# Processes find each other through gRPC, which is not built for ThreadSanitizer.
cc_test(
    name = "processes_test",
    args = ["--gtest_filter=Processes*"],
    data = CUDA_DOUBLE_DATA + [
        "//plugins/cuda:plugin",
        "//plugins/grpc:plugin",
        "//plugins/shm:plugin",
        "//tools/weft",
    ],
    env = CUDA_DOUBLE_ENV,
    tags = ["notsan"],
    deps = [":model_cases"],
)
