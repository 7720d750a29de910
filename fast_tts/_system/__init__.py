"""What differs between operating systems: files, caches and processes. It imports nothing heavy."""

import sys

from fast_tts._system import process as process  # It must be imported before a fork, to notice it.

IS_WINDOWS, IS_MACOS = sys.platform == "win32", sys.platform == "darwin"
