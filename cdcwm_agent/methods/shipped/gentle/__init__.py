"""GENTLE, with its ensembles."""
