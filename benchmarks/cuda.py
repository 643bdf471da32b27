"""The same on the first GPU. With none, every benchmark here is skipped."""

from k2scale.asv_plugin.suite import benchmark_classes

globals().update(benchmark_classes("cuda"))
