"""The built-in families: each robot, its batched reward, and its tasks."""
