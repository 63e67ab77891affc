"""Relations, their readers, their word graphs, and their batches."""
