"""`python -m` imports the package, which takes seconds and may fail, before a command can word any error."""

import signal
import sys
from importlib.util import find_spec

IS_COMMAND = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].removeprefix("-m").startswith("cdcwm_agent.")

if IS_COMMAND and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback

NEEDED = ["torch", "numba", "safetensors"]
if IS_COMMAND:  # a program that only loads an agent needs neither
    NEEDED += ["tensorboard", "submitit"]

for name in NEEDED:
    if find_spec(name) is None:
        from contextual_envs.extras import missing_extra

        remedy = missing_extra("cdcwm_agent", name, "agent")
        raise SystemExit(f"error: {remedy}") if IS_COMMAND else ImportError(remedy)
