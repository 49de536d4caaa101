"""Configuration, the training loop and run folders."""
