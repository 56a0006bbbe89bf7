"""Builds the archive for C++ users outside this repository."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@prometheus//:defs.bzl", "PROMETHEUS_PREFIX")

def _linker_inputs(target):
    return target[CcInfo].linking_context.linker_inputs.to_list()

def _objects(inputs):
    return [file for input in inputs for library in input.libraries for file in library.pic_objects]

def _link(ctx, toolchain):
    """Links every object under the library, where a cc_binary would take only those it calls."""
    inputs = _linker_inputs(ctx.attr.library)
    return cc_common.link(
        name = "tensorweft",
        actions = ctx.actions,
        cc_toolchain = toolchain,
        feature_configuration = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain),
        output_type = "dynamic_library",
        compilation_outputs = cc_common.create_compilation_outputs(
            pic_objects = depset(_objects(inputs)),
        ),
        additional_inputs = [ctx.file.exports],
        user_link_flags = [
            "-Wl,--version-script=" + ctx.file.exports.path,
            "-Wl,-Bsymbolic-functions,--no-undefined",
        ] + [flag for input in inputs for flag in input.user_link_flags],
    ).library_to_link.resolved_symlink_dynamic_library

def _cpp_archive_impl(ctx):
    toolchain = find_cpp_toolchain(ctx)
    prefix = toolchain.compiler_executable.rpartition("/bin/")[0]
    library = _link(ctx, toolchain)
    openmp = [
        library.pic_static_library
        for input in _linker_inputs(ctx.attr.openmp)
        if input.owner == ctx.attr.openmp.label
        for library in input.libraries
    ]
    plugins = [
        file
        for file in ctx.attr.plugins[DefaultInfo].default_runfiles.files.to_list()
        if file.basename.startswith("libweft") and file.extension == "so"
    ]
    headers = [
        target[CcInfo].compilation_context.headers
        for target in [ctx.attr.library, ctx.attr.openmp]
    ]

    arguments = ctx.actions.args()
    arguments.add_all(["-B", "-s", "-m", "tools.packaging.archive"])
    arguments.add("--toolchain", prefix)
    arguments.add("--prefixes", PROMETHEUS_PREFIX)
    arguments.add("--program", ctx.executable.program)
    arguments.add("--library", library)
    arguments.add_all("--openmp", openmp)
    arguments.add_all("--plugins", plugins)
    arguments.add_all("--headers", ctx.files.headers)
    for target in [ctx.attr.library, ctx.attr.openmp]:
        arguments.add_all(target[CcInfo].compilation_context.direct_public_headers)
    arguments.add("--output", ctx.outputs.out)
    ctx.actions.run(
        executable = prefix + "/bin/python3",
        arguments = [arguments],
        inputs = depset(
            [ctx.executable.program, library] + openmp + plugins + ctx.files.headers + ctx.files.srcs,
            transitive = headers,
        ),
        outputs = [ctx.outputs.out],
        # It is large, and it reads licences from the installer's cache, which Bazel does not track.
        execution_requirements = {"no-cache": ""},
        mnemonic = "Archive",
        progress_message = "Relocating and packing %{output}",
    )

cpp_archive = rule(
    doc = "Links a shared library from objects that are already built, and runs archive.py.",
    implementation = _cpp_archive_impl,
    attrs = {
        "exports": attr.label(allow_single_file = True, doc = "The library's version script."),
        "headers": attr.label(doc = "Public headers beside those of `library` and `openmp`."),
        "library": attr.label(providers = [CcInfo]),
        "openmp": attr.label(providers = [CcInfo], doc = "Shipped as a static library."),
        "out": attr.output(),
        "plugins": attr.label(),
        "program": attr.label(executable = True, cfg = "target"),
        "srcs": attr.label_list(allow_files = True, doc = "archive.py, and what it reads."),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
