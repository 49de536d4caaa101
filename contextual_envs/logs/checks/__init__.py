"""Checks that only refuse or remark. A refusal names the flag that settles it, and none changes the data."""
