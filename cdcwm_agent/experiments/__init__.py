"""Many runs from one file: reading it, and running them here or on a cluster."""
