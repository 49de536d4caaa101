"""Beliefs, and parts of beliefs, that several methods share."""
