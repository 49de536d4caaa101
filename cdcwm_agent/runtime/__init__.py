"""Quicker ways to run a method on particular hardware. Methods and networks know nothing of them."""
