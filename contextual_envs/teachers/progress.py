from contextual_envs.teachers.checkpoints import load_progress as load  # noqa: F401
from contextual_envs.teachers.checkpoints import save_progress as save  # noqa: F401
