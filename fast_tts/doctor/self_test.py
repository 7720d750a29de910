"""Reports the self-test of the fused kernels."""

from dataclasses import asdict

from fast_tts._patch import cards, selftest
from fast_tts._patch.loading import choose_device_and_dtype, read_shapes
from fast_tts._patch.selftest import runs
from fast_tts._patch.selftest.spec import Spec
from fast_tts.doctor.report import Finding, judge
from fast_tts.options import EngineOptions

_ADVICE = (
    "speech is correct, but slower; on Linux, Triton needs gcc and Python's headers (gcc, python3-dev); "
    "test again with --retest, and if it still fails, report it with doctor --json"
)


def check_self_test(
    model: str, device_name: str, dtype_name: str, options: EngineOptions, retest: bool
) -> Finding:
    device, dtype = choose_device_and_dtype(device_name, dtype_name)
    if reason := selftest.why_it_cannot_run(device, dtype):
        cause, _, advice = reason.partition("; ")
        is_expected = cards.why_fused_is_unsupported(device, dtype) is not None
        return judge(is_expected, f"the fused kernels cannot run: {cause}", advice, "warn", backend="graphs")

    spec = Spec.of(read_shapes(model), device, dtype, options)
    verdict = runs.verdict_for(spec, "retest" if retest else "test")
    parts = [f"auto uses {verdict.backend}"]
    if verdict.frame_ms:
        times = ", ".join(f"{name} {ms:.1f} ms" for name, ms in verdict.frame_ms.items())
        parts.append(f"estimated time of a frame: {times}")
    if verdict.failure:
        parts.append(f"failed: {verdict.failure}")
    passed = verdict.backend == "fused" or not verdict.failure
    return judge(passed, "; ".join(parts), _ADVICE, "warn", **asdict(verdict))
