"""Methods by name. Adding one takes a file in `shipped` and a line here."""

from cdcwm_agent.methods.base import Method
from cdcwm_agent.methods.shipped import borel, corro, csro, dora, focal, pearl, references, unicorn
from cdcwm_agent.methods.shipped.cdcwm.method import CDCWM
from cdcwm_agent.methods.shipped.cdcwm_plus.method import CDCWMPlus
from cdcwm_agent.methods.shipped.dreamer.method import Dreamer
from cdcwm_agent.methods.shipped.gentle.method import GENTLE
from cdcwm_agent.methods.shipped.in_context import ad, dpt, ic_iql, prompt_dt
from cdcwm_agent.methods.shipped.macaw.method import MACAW
from cdcwm_agent.registry import Registry, complete_subclass

_OURS: dict[str, type[Method]] = {
    "cdcwm": CDCWM,
    "cdcwm-plus": CDCWMPlus,
    "focal": focal.FOCAL,
    "csro": csro.CSRO,
    "dora": dora.DORA,
    "unicorn-ss": unicorn.UnicornSS,
    "unicorn-sup": unicorn.UnicornSup,
    "gentle": GENTLE,
    "corro": corro.CORRO,
    "borel": borel.BOReL,
    "dreamer": Dreamer,
    "prompt-dt": prompt_dt.PromptDT,
    "ad": ad.AlgorithmDistillation,
    "dpt": dpt.DPT,
    "ic-iql": ic_iql.InContextIQL,
    "macaw": MACAW,
    "pearl": pearl.PEARL,
    "blind": references.Blind,
    "bc": references.BC,
    "oracle": references.Oracle,
}
for _name, _kind in _OURS.items():
    _kind.presets = {preset: entry.with_history(_name, preset) for preset, entry in _kind.presets.items()}
METHODS = Registry("method", complete_subclass(Method), _OURS)  # type: ignore[type-abstract]
