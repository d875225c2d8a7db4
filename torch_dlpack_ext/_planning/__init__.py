"""Recognises the datasets and collators that a DataLoader already has, and makes their batches whole.

Recognition is repeated for every batch, so that it follows whatever a program changes. A step of ours returns
None where it cannot be sure of the library's result, and the library then does that step.
"""
