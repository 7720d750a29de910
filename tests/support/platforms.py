"""Marks for tests that need one kind of operating system."""

import sys

import pytest

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, links or limits")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
