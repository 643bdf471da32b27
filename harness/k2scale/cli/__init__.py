"""The `k2scale` command: parse, call one function, print."""

from __future__ import annotations


def main() -> None:
    from k2scale.cli.app import run

    run()
