"""Documents, their readers, and their batches."""
