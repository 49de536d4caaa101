"""C-DCWM, with its world model and the two ways to use that at test time."""
