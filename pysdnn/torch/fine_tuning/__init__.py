"""FSSL for any PyTorch model: regularise the groups, prune gradually, and fine-tune."""
