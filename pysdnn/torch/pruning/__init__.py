"""Prunes any PyTorch model in one pass, without training."""
