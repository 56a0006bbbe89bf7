package(default_visibility = ["//core/graph:__pkg__"])

cc_library(
    name = "placement",
    srcs = [
        "caches.cc",
        "cost_model.cc",
        "cut_search.cc",
        "dim_formula.cc",
        "dim_formula.h",
        "knots.cc",
        "listing.h",
        "partition.cc",
        "place.cc",
        "schedule.cc",
        "sizes.cc",
    ],
    hdrs = [
        "caches.h",
        "cost_model.h",
        "cut_search.h",
        "knots.h",
        "partition.h",
        "place.h",
        "schedule.h",
        "sizes.h",
    ],
    deps = [
        "//core/base:glob",
        "//core/base:status",
        "//core/graph",
        "//core/graph/onnx:inference",
    ],
)
