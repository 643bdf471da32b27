"""The workloads that asv.conf.json spells out, if it has any."""

from k2scale.asv_plugin.suite import configured_benchmarks

Configured = configured_benchmarks()
