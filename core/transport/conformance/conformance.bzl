"""Runs the conformance suite on a transport plugin."""

def weft_conformance_test(name, plugin, args = [], data = [], **kwargs):
    """A test that runs `weft conformance` on a plugin, between two processes.

    Args:
      name: The test's name.
      plugin: The plugin's file, such as the target that weft_transport_plugin makes.
      args: Further flags for `weft conformance`.
      data: Further files that the plugin needs.
      **kwargs: Other attributes of a test, such as `env` and `tags`.
    """
    native.sh_test(
        name = name,
        srcs = [Label("//tools/weft")],
        # Tests share the machine, so a wait may take longer than by default.
        args = ["conformance", "$(rootpath {})".format(plugin), "--timeout=60"] + args,
        data = [plugin] + data,
        **kwargs
    )
