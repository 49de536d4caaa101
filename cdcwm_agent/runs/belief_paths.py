"""A saved belief names its classes by module. These are the modules that have moved since a release wrote one."""

from typing import Any

_METHODS = "cdcwm_agent.methods."
_SHIPPED = "borel cdcwm cdcwm_plus corro csro dora dreamer focal gentle in_context macaw pearl references unicorn"
MOVED_INTO = dict.fromkeys(_SHIPPED.split(), "shipped") | dict.fromkeys(["reservoir", "window"], "beliefs")


def with_todays_paths(node: Any) -> Any:
    """A saved belief, or any part of one."""
    match node:
        case ["new", number, "object" | "record" | "function" as kind, str(name), *parts]:
            return ["new", number, kind, _todays(name), *with_todays_paths(parts)]
        case list():
            return [with_todays_paths(part) for part in node]
        case dict():
            return {key: with_todays_paths(part) for key, part in node.items()}
    return node


def _todays(name: str) -> str:
    within = name.removeprefix(_METHODS)
    folder = MOVED_INTO.get(within.replace(":", ".").partition(".")[0])
    return f"{_METHODS}{folder}.{within}" if folder and within != name else name
