load("//plugins/cuda/double:defs.bzl", "CUDA_DOUBLE_DATA", "CUDA_DOUBLE_ENV")
load("//plugins/nccl/double:defs.bzl", "NCCL_DOUBLE_DATA", "NCCL_DOUBLE_ENV")
load("//python:defs.bzl", "weft_pytest")

SUPPORT = [
    "conftest.py",
    "layouts.py",
    "models.py",
    "support.py",
    "//examples/digits",
]

weft_pytest(
    name = "api_test",
    srcs = [
        "arrays_test.py",
        "buffer_test.py",
        "dropout_test.py",
        "layers_test.py",
        "peers_test.py",
        "session_test.py",
        "training_test.py",
        "typing_test.py",
    ],
    data = SUPPORT,
)

weft_pytest(
    name = "gpu_test",
    srcs = ["gpu_test.py"],
    data = SUPPORT + CUDA_DOUBLE_DATA,
    env = CUDA_DOUBLE_ENV,
)

weft_pytest(
    name = "group_test",
    srcs = ["group_test.py"],
    data = SUPPORT,
)

weft_pytest(
    name = "interpreter_test",
    srcs = ["interpreter_test.py"],
    data = SUPPORT,
)

weft_pytest(
    name = "ranks_test",
    srcs = [
        "access_test.py",
        "ranks_test.py",
    ],
    data = SUPPORT + ["//examples/python"],
)

weft_pytest(
    name = "scenarios_test",
    srcs = [
        "addresses_test.py",
        "fork_test.py",
        "scenarios_test.py",
    ],
    data = SUPPORT,
)

weft_pytest(
    name = "nccl_test",
    srcs = [
        "hardware_test.py",
        "scenarios_test.py",
    ],
    data = SUPPORT + NCCL_DOUBLE_DATA,
    env = NCCL_DOUBLE_ENV | {"TEST_TRANSPORTS": "nccl"},
)

weft_pytest(
    name = "gdr_test",
    size = "large",
    srcs = [
        "hardware_test.py",
        "scenarios_test.py",
    ],
    data = SUPPORT,
    env = {
        "TEST_TRANSPORTS": "gdr",
        "WEFT_GDR_TIMEOUT_MS": "30000",
    },
    in_guest = True,
)
