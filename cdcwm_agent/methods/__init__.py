"""Methods by name. Adding one takes a file beside this and a line here."""

from cdcwm_agent.methods import borel, cdcwm, corro, csro, dora, dreamer, focal, gentle, unicorn
from cdcwm_agent.methods.base import Method

METHODS: dict[str, type[Method]] = {
    "cdcwm": cdcwm.CDCWM,
    "focal": focal.FOCAL,
    "csro": csro.CSRO,
    "dora": dora.DORA,
    "unicorn-ss": unicorn.UnicornSS,
    "unicorn-sup": unicorn.UnicornSup,
    "gentle": gentle.GENTLE,
    "corro": corro.CORRO,
    "borel": borel.BOReL,
    "dreamer": dreamer.Dreamer,
}
