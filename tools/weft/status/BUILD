package(default_visibility = ["//tools/weft:__pkg__"])

cc_library(
    name = "status",
    srcs = [
        "render_json.cc",
        "render_text.cc",
        "status.cc",
    ],
    hdrs = [
        "render.h",
        "status.h",
    ],
    deps = [
        "//core:tensorweft",
        "//core/session/status:survey",
        "//tools/weft:arguments",
        "//tools/weft:interrupt",
        "//tools/weft:text",
        "@conda//:json",
    ],
)

cc_library(
    name = "serve",
    srcs = ["serve.cc"],
    hdrs = ["serve.h"],
    deps = [
        "//core/session:worker",
        "//tools/weft:interrupt",
    ],
)

cc_test(
    name = "status_test",
    srcs = [
        "command_test.cc",
        "render_test.cc",
    ],
    tags = ["notsan"],
    deps = [
        ":status",
        "//tools/weft/tests:helpers",
        "@conda//:json",
    ],
)
