"""tyro's complaints, as one line."""

import contextlib
from collections.abc import Iterator

from tyro import _errors as events  # tyro calls this hook experimental, so pyproject.toml bounds its version

from contextual_envs.plumbing.errors import not_one_of


@contextlib.contextmanager
def complaints_as(error: type[Exception], prog: str) -> Iterator[None]:
    """Within this, tyro raises `error` on bad arguments. It prints any rarer complaint in its own way."""

    def complain(event: events.ParseErrorEvent) -> None:
        if cause := _cause(event):
            raise error(f"{cause.rstrip('.')}. See {prog} --help.") from None

    with events.on_parse_error(complain):
        yield


def _cause(event: events.ParseErrorEvent) -> str | None:
    match event:
        case events.InvalidChoice():
            return str(not_one_of(event.argument.display_name(), event.value, event.choices))
        case events.MissingArgs():
            return f"Missing {', '.join(each.arg.display_name() for each in event.missing_arguments)}"
        case events.BadValue(reason="too_few_values"):
            return f"Missing a value for {event.argument.display_name()}"
        case events.UnrecognizedArgs():
            return f"Unexpected {' '.join(map(repr, event.tokens))}"
        case events.InstantiationFailure():
            message = " ".join(str(event.message).split())
            return f"{event.argument.display_name()}: {message}" if event.argument else message
    return None
