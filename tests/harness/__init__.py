"""Real services, clients and objects for the tests and the benchmarks."""
