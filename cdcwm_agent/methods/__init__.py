"""Methods by name. Adding one takes a file beside this and a line here."""

from cdcwm_agent.methods import borel, cdcwm, corro, csro, dora, dreamer, focal, gentle, pearl, references, unicorn
from cdcwm_agent.methods.base import Method
from cdcwm_agent.methods.cdcwm_plus.method import CDCWMPlus
from cdcwm_agent.methods.in_context import ad, dpt, ic_iql, prompt_dt
from cdcwm_agent.methods.macaw.method import MACAW
from cdcwm_agent.registry import Registry, complete_subclass

_OURS: dict[str, type[Method]] = {
    "cdcwm": cdcwm.CDCWM,
    "cdcwm-plus": CDCWMPlus,
    "focal": focal.FOCAL,
    "csro": csro.CSRO,
    "dora": dora.DORA,
    "unicorn-ss": unicorn.UnicornSS,
    "unicorn-sup": unicorn.UnicornSup,
    "gentle": gentle.GENTLE,
    "corro": corro.CORRO,
    "borel": borel.BOReL,
    "dreamer": dreamer.Dreamer,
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
METHODS = Registry("method", complete_subclass(Method), _OURS)  # type: ignore[type-abstract]
