"""Training on a GPU, where the parameters and the optimiser's state stay between steps."""
