"""The folders under a report's root, linked ones included."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path


def folders(root: Path, problems: list[str]) -> Iterator[Path]:
    """Each once, by its own name if that lies under `root`. What cannot be entered is added to `problems`."""
    waiting, seen = deque([root]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            children = sorted(folder.iterdir())
        except OSError as error:
            problems.append(f"{folder.relative_to(root)} is left out. It cannot be read ({error.strerror}).")
            continue
        yield folder
        for child in children:
            if not child.is_symlink():
                waiting.extendleft([child] if child.is_dir() else [])
            elif not child.exists():
                problems.append(
                    f"{child.relative_to(root)} is left out. It links to {child.readlink()}, which is gone."
                )
            elif child.is_dir() and not root.resolve().is_relative_to(child.resolve()):  # not up and out
                waiting.append(child)
