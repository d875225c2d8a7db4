"""The collate functions for a DataLoader, and how their batches cross from its workers."""
