"""C-DCWM+: our own method, which infers tasks and improves its policy by asking its world model."""
