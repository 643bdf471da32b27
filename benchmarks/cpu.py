"""Time, peak memory, heap peak and size limit of each workload in asv.conf.json, on the CPU."""

from k2scale.asv_plugin.suite import benchmark_classes

globals().update(benchmark_classes("cpu"))
