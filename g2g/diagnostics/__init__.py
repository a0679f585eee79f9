"""Checks and measurements that the command line, the tests and the benchmarks share."""
