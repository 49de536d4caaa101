"""`python -m` imports the package, which takes seconds and may fail, before a command can word any error."""

import signal
import sys
from importlib.util import find_spec

IS_COMMAND = sys.argv[:1] == ["-m"] and any(word.startswith("cdcwm_agent.") for word in sys.orig_argv)

if IS_COMMAND and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback

for name in ("torch", "numba", "safetensors", "tensorboard", "submitit"):
    if find_spec(name) is None:
        from contextual_envs.extras import missing_extra

        remedy = missing_extra("cdcwm_agent", name, "agent")
        raise SystemExit(f"error: {remedy}") if IS_COMMAND else ImportError(remedy)
