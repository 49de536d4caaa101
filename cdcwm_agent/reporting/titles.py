"""What a reader calls a variant. Its label, such as `cdcwm,cql,model.horizon=5`, stays in the CSV tables."""

from collections import Counter
from collections.abc import Sequence

from cdcwm_agent.reporting.rows import Record

PRIVILEGED, OTHER_BUDGET = " (privileged)", " (other budget)"
AMOUNTS = {"steps": "updates", "data.train_tasks": "training tasks", "data.episodes": "episodes per task"}
GROUP_WORDS = {"model": "", "inference": "", "policy": "learner's "}

CAPITALISED = "focal csro dora unicorn-ss unicorn-sup gentle corro ad dpt ic-iql macaw pearl bc iql cql brac sac"
IN_PRINT = {name: name.upper() for name in CAPITALISED.split()} | {
    "cdcwm": "C-DCWM",
    "cdcwm-plus": "C-DCWM+",
    "borel": "BOReL",
    "dreamer": "DreamerV3",
    "prompt-dt": "Prompt-DT",
    "blind": "Blind",
    "oracle": "Oracle",
    "td3bc": "TD3+BC",
}


def titles(records: Sequence[Record], in_print: bool = False) -> dict[str, str]:
    """By the records' names. Two that would read alike keep their names. In print, methods have their papers' names."""

    def worded(record: Record) -> str:
        if not in_print or plain(record.name) != record.label:
            return title(record.name, record.label)
        label = ",".join(IN_PRINT.get(part, part) for part in record.label.split(","))
        return title(label + record.name.removeprefix(record.label), label)

    wanted = {each.name: worded(each) for each in records}
    uses = Counter(wanted.values())
    return {name: words if uses[words] == 1 else name for name, words in wanted.items()}


def title(name: str, label: str) -> str:
    """`cdcwm with cql, horizon 5`. A name that a sweep gave is the user's text, and stays as it is."""
    parts, departures = plain(name).split(","), list[str]()
    while len(parts) > 1 and parts[-1] in label.split(",")[1:]:
        departures.insert(0, _in_words(parts.pop()))
    return ",".join(parts) + (f" with {', '.join(departures)}" if departures else "") + name.removeprefix(plain(name))


def plain(name: str) -> str:
    return name.removesuffix(OTHER_BUDGET).removesuffix(PRIVILEGED)


def _in_words(departure: str) -> str:
    setting, is_setting, value = departure.partition("=")
    if not is_setting:  # a learner
        return departure
    if setting in AMOUNTS and value.isdecimal():
        return f"{int(value):,} {AMOUNTS[setting]}"
    group, _, field = setting.rpartition(".")
    words = (GROUP_WORDS.get(group, f"{group} ") if group else "") + field.replace("_", " ")
    return {"True": words, "False": f"no {words}"}.get(value, f"{words} {value}")
