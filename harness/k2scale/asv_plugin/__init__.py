"""Presents builds to asv as commits and environments (docs/asv.md).

`plan` and `suite` run inside a build, in Python 3.8 syntax. The rest runs inside asv.
"""


def setup() -> None:
    """asv calls this on loading the plugin."""
    # Imported late: this package is also loaded inside builds, which have no asv.
    from k2scale.asv_plugin.hooks import install_hooks

    install_hooks()
