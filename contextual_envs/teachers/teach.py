from contextual_envs.teachers.trainer import teach  # noqa: F401
