"""Checks that sources compile as CUDA, against the real headers."""

load("@cuda//:defs.bzl", "CUDA_HOME")

def _nvcc_check_impl(ctx):
    context = ctx.attr.library[CcInfo].compilation_context
    compiler = ctx.toolchains["@bazel_tools//tools/cpp:toolchain_type"].cc.compiler_executable
    objects = []
    for source in ctx.files.srcs:
        objects.append(ctx.actions.declare_file("{}/{}.o".format(ctx.label.name, source.basename)))
        arguments = ctx.actions.args()
        arguments.add_all(["-ccbin", compiler, "-std=c++20", "-x", "cu", "-DNDEBUG", "-I."])
        arguments.add_all(context.system_includes, before_each = "-isystem")
        arguments.add_all(["-c", source, "-o", objects[-1]])
        ctx.actions.run(
            executable = CUDA_HOME + "/bin/nvcc",
            arguments = [arguments],
            inputs = depset([source], transitive = [context.headers]),
            outputs = [objects[-1]],
            mnemonic = "Nvcc",
            use_default_shell_env = True,
        )
    return [DefaultInfo(files = depset(objects))]

nvcc_check = rule(
    implementation = _nvcc_check_impl,
    attrs = {
        "library": attr.label(providers = [CcInfo], doc = "Has the headers that `srcs` include."),
        "srcs": attr.label_list(allow_files = [".cc"]),
    },
    toolchains = ["@bazel_tools//tools/cpp:toolchain_type"],
)
