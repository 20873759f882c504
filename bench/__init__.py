"""The benchmarks. bench/README.md gives the method and the commands.

`workloads` says what is measured and against which target, `contenders` says who runs it, and
`jobs` times and checks one contender on one workload. `report` turns the results into tables.
"""
