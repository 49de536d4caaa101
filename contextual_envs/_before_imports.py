"""`python -m` imports the package before the command can answer Ctrl-C, which would show a traceback meanwhile."""

import signal
import sys

if sys.argv[:1] == ["-m"] and __package__ in sys.orig_argv and callable(signal.getsignal(signal.SIGINT)):
    signal.signal(signal.SIGINT, signal.SIG_DFL)
