"""shardline beside its peers, each in its own format and process. Run `python -m benchmarks --help`."""
