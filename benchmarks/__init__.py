"""Times pygraphnlp beside its peers: `python -m benchmarks --help`."""
