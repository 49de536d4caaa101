"""What an import dropped, guessed or ignored, gathered over its files so that each thing is said once."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

MOST_NAMED = 12


@dataclass
class Notes:
    names: set[str] = field(default_factory=set)  # every key or column that some file has
    _places: dict[str, dict[str, None]] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)

    def say(self, place: object, remark: str, count: int | None = None) -> None:
        """A remark with a `count` has {} where their sum goes, and is left out if that is zero."""
        if count != 0:
            self._places.setdefault(remark, {})[str(place)] = None
            self._counts[remark] += int(count or 0)

    def lines(self) -> Iterator[str]:
        for remark, places in self._places.items():
            others = f" and {len(places) - 1:,} more" if len(places) > 1 else ""
            counted = remark.replace("{}", f"{self._counts[remark]:,}", 1) if self._counts[remark] else remark
            yield f"{next(iter(places))}{others}: {counted}"


def listed(names: Iterable[object]) -> str:
    """On one line, whatever the names hold."""
    shown = [name if isinstance(name, str) and name.isprintable() and name else repr(name) for name in names]
    more = f" and {len(shown) - MOST_NAMED:,} more" if len(shown) > MOST_NAMED else ""
    return ", ".join(shown[:MOST_NAMED]) + more or "nothing"
