"""Scoring a trained method on held-out tasks."""
