"""The docs' generated tables, each of which stands between the lines <!-- table: NAME --> and <!-- end -->."""

import re
from collections.abc import Callable, Iterable, Sequence


def with_tables(page: str, rows_of: Callable[..., Iterable[Sequence[str]]]) -> str:
    """`rows_of` takes a table's name and any words after it, and gives its header first."""

    def markdown(marker: re.Match[str]) -> str:
        header, *body = rows_of(*marker[1].split())
        top, *rest = (re.sub(r"(?<= )-(?=\d)", "−", f"| {' | '.join(row)} |") for row in (header, *body))
        rule = "|---|" + "--:|" * len(header[1:])
        return "\n".join([f"<!-- table: {marker[1]} -->", top, rule, *rest, "<!-- end -->"])

    return re.sub(r"<!-- table: ([\w -]+?) -->.*?<!-- end -->", markdown, page, flags=re.DOTALL)
