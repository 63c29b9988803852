"""Layers whose parameters are only their edges, for training in PyTorch."""
