"""`python -m` imports the package before the command can answer Ctrl-C, which would show a traceback meanwhile."""

import signal
import sys

# The MODULE of `python -m MODULE`, while Python is still importing the package that holds it.
STARTING = sys.orig_argv[-len(sys.argv)].removeprefix("-m") if sys.argv[:1] == ["-m"] else ""

if __package__ == STARTING and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
