load(":defs.bzl", "python_package")

exports_files(["pytest.sh"])

# PYTHONPATH=bazel-bin/python/package
python_package(
    name = "package",
    srcs = glob([
        "tensorweft/*.py",
        "tensorweft/*.pyi",
    ]) + ["tensorweft/py.typed"],
    extension = "//python/binding:_core.so",
    headers = "//core/transport/sdk:headers",
    plugins = "//plugins",
    program = "//tools/weft",
    visibility = ["//visibility:public"],
)
