"""The policies that make data, their training, and their rollouts. Only training needs torch."""
