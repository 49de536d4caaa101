"""Draw families at both ends of their ranges, for the docs. Without a display, set MUJOCO_GL=egl.

python scripts/benchmarks/family_pictures.py [NAME ...]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import contextual_envs
from contextual_envs.parameters import flattened
from contextual_envs.teachers import catalogue

PICTURES = Path(__file__).parents[2] / "docs" / "pictures"
SIDE = 220
META_WORLD = ("ml1-reach", "ml10", "ml45")


def ends(family: contextual_envs.Family) -> list[contextual_envs.Context]:
    tasks = [task for split in family.splits for task in family.tasks(split)]
    if "env_name" in tasks[0]:
        return [tasks[0], tasks[-1]]
    if family.name.startswith("ant"):  # the two ends of a circle meet, so take opposite points
        tasks = [task for task in tasks if task["direction"] <= np.pi]
    tasks.sort(key=lambda task: sum(flattened(task)))
    return [tasks[0], tasks[-1]]


def caption(context: contextual_envs.Context) -> str:
    def shown(value: object) -> str:
        if isinstance(value, list):
            return f"mean {np.mean(value):.2f}"
        return value if isinstance(value, str) else f"{value:.3g}"

    return "\n".join(f"{key}: {shown(value)}" for key, value in context.items())


def picture(family: contextual_envs.Family, context: contextual_envs.Context) -> Image.Image:
    """A moment from an episode of the teacher."""
    teacher = catalogue.load_teacher(family)
    with family.make(context=context, render_mode="rgb_array") as env:
        observation, _ = env.reset(seed=0)
        act = teacher.policy(teacher.levels - 1, [context], [env.unwrapped.simulation])
        for _ in range(2 if family.solution else family.horizon // 6):
            observation, *_ = env.step(act(observation[None], np.zeros((1, *env.action_space.shape)))[0])
        image = Image.fromarray(env.render()).resize((SIDE, SIDE), Image.Resampling.LANCZOS)
    ImageDraw.Draw(image).text(
        (6, 4), caption(context), "white", font_size=13, spacing=0, stroke_width=2, stroke_fill="black"
    )
    return image


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    for name in sys.argv[1:] or contextual_envs.family_names():
        if name in META_WORLD or not name.startswith("ml"):
            family, pair = contextual_envs.family(name), Image.new("RGB", (2 * SIDE + 4, SIDE), "white")
            for index, context in enumerate(ends(family)):
                pair.paste(picture(family, context), (index * (SIDE + 4), 0))
            pair.save(PICTURES / f"{name}.jpg", quality=85)
