"""Transformers that adapt in context: experience goes in as tokens, and no weight changes."""
