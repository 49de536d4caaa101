"""How two recipes differ, for the messages that refuse to mix them."""

import itertools
from collections.abc import Iterator
from typing import Any


def differences(before: dict[str, Any], now: dict[str, Any], most: int = 3) -> str:
    """The first few settings that differ, in words."""

    def found(was: Any, wanted: Any, *path: str) -> Iterator[str]:
        if isinstance(was, dict) and isinstance(wanted, dict):
            for key in was | wanted:
                yield from found(was.get(key), wanted.get(key), *path, key)
        elif was != wanted:
            is_brief = max(len(str(was)), len(str(wanted))) < 16
            yield ".".join(path) + (f" is {was}, not {wanted}" if is_brief else " differs")

    return "; ".join(itertools.islice(found(before, now), most))
