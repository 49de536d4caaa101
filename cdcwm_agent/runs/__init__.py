"""A run as its folder records it: settings, files and labels."""
