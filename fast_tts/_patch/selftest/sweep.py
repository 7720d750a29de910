"""The search for the fastest tuning: one setting at a time, keeping each gain."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, replace

from fast_tts._patch.kernels.tuning import Stage, Tuning

_LEAST_GAIN = 0.02  # A smaller one may be noise.
_MOST_LOSS = 0.05  # In the stages that a setting is not meant for.

Times = dict[Stage, float]


def sweep(
    best: Tuning,
    measure: Callable[[Tuning, str], Times],
    check: Callable[[Tuning], None],
    has_time: Callable[[], bool],
) -> Iterator[tuple[Tuning, Times]]:
    """Yields the first tuning and then each better one, right after its check, with its times.

    `measure` also takes a name for the trial. `check` raises if a tuning gives wrong results.
    """
    times = measure(best, "the default settings")
    check(best)
    yield best, times

    for setting in fields(Tuning):
        for value in setting.metadata.get("others", ()):
            if not has_time():
                return
            tuning = replace(best, **{setting.name: value})
            with suppress(Exception):  # A tile may be too large for this card, or give wrong results.
                tried = measure(tuning, f"{setting.name}={value}")
                ratios = {stage: ms / times[stage] for stage, ms in tried.items()}
                if (
                    ratios[setting.metadata["stage"]] < 1 - _LEAST_GAIN
                    and max(ratios.values()) < 1 + _MOST_LOSS
                ):
                    check(tuning)
                    best, times = tuning, tried
            if best is tuning:
                yield best, times
