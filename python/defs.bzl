"""Lays out the Python package, and runs pytest against it."""

load("@python//:defs.bzl", "EXTENSION_SUFFIX", "INTERPRETER")

def _python_package_impl(ctx):
    files = {file.basename: file for file in ctx.files.srcs}
    files["_core" + EXTENSION_SUFFIX] = ctx.file.extension
    files[ctx.executable.program.basename] = ctx.executable.program
    for file in ctx.files.headers:
        files["include/" + file.short_path] = file
    for file in ctx.attr.plugins[DefaultInfo].default_runfiles.files.to_list():
        if file.basename.startswith("libweft") and file.extension == "so":
            files["plugins/" + file.basename] = file

    # Copies, as the program looks for plugins beside the file that a link leads to.
    outputs = []
    for path, file in files.items():
        output = ctx.actions.declare_file("{}/tensorweft/{}".format(ctx.label.name, path))
        ctx.actions.run(
            executable = "cp",
            arguments = [file.path, output.path],
            inputs = [file],
            outputs = [output],
            execution_requirements = {"no-cache": ""},
            mnemonic = "Copy",
            use_default_shell_env = True,
        )
        outputs.append(output)
    return [DefaultInfo(files = depset(outputs), runfiles = ctx.runfiles(outputs))]

python_package = rule(
    doc = "Makes NAME/tensorweft, so that the folder NAME can go on PYTHONPATH.",
    implementation = _python_package_impl,
    attrs = {
        "extension": attr.label(allow_single_file = True),
        "headers": attr.label(),
        "plugins": attr.label(),
        "program": attr.label(executable = True, cfg = "target"),
        "srcs": attr.label_list(allow_files = True),
    },
)

def weft_pytest(name, srcs, data = [], in_guest = False, **kwargs):
    """Runs pytest on `srcs`, with the interpreter that the package is built for.

    Args:
      name: The test's name.
      srcs: The files that hold the tests.
      data: What else they read or import.
      in_guest: Whether to run them in the Soft-RoCE guest.
      **kwargs: Attributes of the test, such as `size`.
    """
    guest = [Label("//tools/softroce:scripts")] if in_guest else []
    native.sh_test(
        name = name,
        srcs = [Label("//python:pytest.sh")],
        args = (["--in-guest"] if in_guest else []) + [INTERPRETER] + ["$(rootpath {})".format(src) for src in srcs],
        data = srcs + data + guest + [Label("//python:package")],
        # A stock interpreter cannot load a module that was built for a sanitizer.
        tags = ["noasan", "notsan"] + (["cpu:2"] if in_guest else []),
        **kwargs
    )
