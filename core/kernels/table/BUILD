cc_binary(
    name = "table",
    srcs = ["main.cc"],
    deps = [
        "//core/executor:evaluate",
        "//core/graph:onnx_import",
        "//core/graph/gradients",
        "//core/kernels",
        "@conda//:onnx",
    ],
)

sh_test(
    name = "table_test",
    size = "small",
    srcs = ["table_test.sh"],
    args = [
        "$(rootpath :table)",
        "$(rootpath //docs:operators.md)",
    ],
    data = [
        ":table",
        "//docs:operators.md",
    ],
    tags = [
        "noasan",
        "notsan",
    ],
)
