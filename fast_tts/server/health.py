"""The Docker image's health check. It asks the address that the container's own command listens on."""

import argparse
import http.client
import sys
from collections.abc import Sequence
from pathlib import Path

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


def is_ready(command: Sequence[str]) -> bool:
    """Return whether the server that was started with this command line is ready."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    flags, _ = parser.parse_known_args(command[command.index("serve") :] if "serve" in command else [])
    connection = http.client.HTTPConnection(_LOOPBACK_OF.get(flags.host, flags.host), flags.port, timeout=20)
    try:
        connection.request("GET", "/health", headers={"Host": "localhost"})
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


if __name__ == "__main__":
    sys.exit(not is_ready(Path("/proc/1/cmdline").read_text().split("\0")))
