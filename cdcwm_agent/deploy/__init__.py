"""What an `Agent` needs beyond its belief: reading logs, acting on many observations, and saving the belief."""
