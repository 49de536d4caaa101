"""MACAW (Mitchell et al., 2021): adapting by one gradient step on a value function, and one on a policy."""
