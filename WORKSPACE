workspace(name = "tensorweft")

# Bazel's built-in workspace suffix would download these three. The stand-ins forward to the native
# rules, so that a build needs no network. They must come before the first load().
local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "third_party/rules_python",
)

local_repository(
    name = "bazel_skylib",
    path = "third_party/bazel_skylib",
)

load("//third_party:toolchain.bzl", "conda_toolchain")

conda_toolchain(name = "conda")

register_toolchains("@conda//:toolchain")

load("//third_party:python.bzl", "python_repository")

python_repository(name = "python")

load("//third_party:cuda.bzl", "cuda_toolkit")

cuda_toolkit(name = "cuda")

load("//third_party:prometheus.bzl", "prometheus_repository")

prometheus_repository(name = "prometheus")
