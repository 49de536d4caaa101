"""From a Minari namespace to validated tensors, and batches drawn from them."""
