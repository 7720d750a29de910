"""One line of the doctor's report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from fast_tts.errors import FastTTSError, first_line

Status = Literal["ok", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    status: Status
    summary: str
    advice: str = ""
    values: dict[str, Any] = field(default_factory=dict)


def judge(passed: bool, summary: str, advice: str, otherwise: Status = "fail", **values: Any) -> Finding:
    return Finding("ok", summary, "", values) if passed else Finding(otherwise, summary, advice, values)


def attempt(check: Callable[[], Finding]) -> Finding:
    """A check that raises has failed, and the others still run."""
    try:
        return check()
    except FastTTSError as error:
        cause, _, advice = str(error).partition("; ")
        return Finding("fail", cause, advice or "see docs/troubleshooting.md")
    except Exception as error:
        return Finding("fail", f"{type(error).__name__}: {first_line(error)}", "report it with doctor --json")
