"""Each op in plain PyTorch: the oracle of the tests, and what runs on devices that have no kernel."""
