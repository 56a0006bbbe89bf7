load(":defs.bzl", "cpp_archive")

# For C++ users outside this repository; see docs/cpp.md.
cpp_archive(
    name = "archive",
    srcs = [
        "archive.py",
        "elf.py",
        "notices.py",
        "relocate.py",
        "workspace.py",
    ] + glob(["templates/*"]),
    out = "tensorweft.tar.gz",
    headers = "//core/transport/sdk:headers",
    library = "//core:tensorweft",
    openmp = "//core/base:openmp_team",
    plugins = "//plugins",
    program = "//tools/weft",
    # Compressing it takes longer than most tests.
    tags = ["manual"],
    exports = "libtensorweft.lds",
)
