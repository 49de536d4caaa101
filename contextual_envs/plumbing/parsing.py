"""tyro's complaints, as one line."""

import contextlib
import difflib
import io
import re
from collections.abc import Iterator


@contextlib.contextmanager
def complaints_as(error: type[Exception], prog: str) -> Iterator[None]:
    """Put only the parsing inside, since its error output is captured."""
    try:
        with contextlib.redirect_stderr(io.StringIO()) as box:
            yield
    except SystemExit as stop:
        if not stop.code:
            raise
        # tyro draws a box, whose first compartment holds the cause.
        compartment = re.split("[─-]{8}", box.getvalue().partition("\n")[2].lstrip(" -"))[0]
        cause = " ".join(word for word in compartment.split() if word not in "│|╰+").rstrip(".")
        given, *choices = re.findall(r"'([^']*)'", cause) if "invalid choice" in cause else [""]
        guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(given, choices, n=1))
        raise error(f"{cause}.{guess} See {prog} --help.") from None
