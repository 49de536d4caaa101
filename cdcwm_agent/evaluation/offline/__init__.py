"""Judging an agent from logs alone. Nothing here makes an environment or reads task parameters."""
