"""`fast-tts doctor`."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import asdict

from fast_tts.cli.arguments import engine_keywords
from fast_tts.cli.process import show
from fast_tts.cli.speak import keywords_of
from fast_tts.doctor import setup
from fast_tts.doctor.report import Finding, attempt
from fast_tts.engine import FastTTS
from fast_tts.options import EngineOptions
from fast_tts.voices.choice import model_for_options


def run(arguments: argparse.Namespace) -> int:
    findings, stdout = {}, sys.stdout
    with redirect_stdout(sys.stderr):  # qwen-tts's own code runs here, and it prints.
        for name, finding in _run_checks(arguments):
            findings[name] = finding
            if not arguments.json:
                advice = f"\n{'':17}-> {finding.advice}" if finding.advice else ""
                with redirect_stdout(stdout):
                    show(f"{finding.status:6}{name:11}{finding.summary}{advice}")
    failed = [name for name, finding in findings.items() if finding.status == "fail"]
    if arguments.json:
        checks = {name: asdict(finding) for name, finding in findings.items()}
        show(json.dumps({"ok": not failed, "checks": checks}, indent=2))
    else:
        show(f"Failed: {', '.join(failed)}." if failed else "No check failed.")
    return 1 if failed else 0


def _run_checks(arguments: argparse.Namespace) -> Iterator[tuple[str, Finding]]:
    """Stops after a failed check that the later ones depend on."""
    yield "outputs", attempt(lambda: setup.check_outputs(arguments.device))
    yield "versions", (finding := attempt(setup.check_versions))
    if finding.status == "fail":
        return
    yield "device", (finding := attempt(lambda: setup.check_device(arguments.torch_device, arguments.dtype)))
    if finding.status == "fail":
        return

    from fast_tts.doctor.model_checks import ModelChecks  # Only now is torch known to import.
    from fast_tts.doctor.self_test import check_self_test

    device = finding.values["device"]

    def model() -> str:
        return arguments.model or model_for_options(keywords_of(arguments))

    def self_test() -> Finding:
        options = EngineOptions(max_seq_len=arguments.max_seq_len)
        return check_self_test(model(), device, arguments.dtype, options, arguments.retest)

    fused_is_safe = True
    if finding.values["has_graphs"]:
        yield "self-test", (finding := attempt(self_test))
        fused_is_safe = "fused" in finding.values.get("frame_ms", ())

    loaded = []
    with ExitStack() as cleanup:

        def load() -> Finding:
            arguments.model = model()
            tts = cleanup.enter_context(
                FastTTS(
                    arguments.model,
                    arguments.torch_device if device == "cpu" else device,
                    max_streams=1,
                    **engine_keywords(arguments),
                )
            )
            loaded.append(ModelChecks(tts, arguments.text, **keywords_of(arguments)))
            return Finding(
                "ok", f"{arguments.model} loads ({tts.runs_on})", values={"model": arguments.model}
            )

        yield "model", attempt(load)
        for model_checks in loaded:
            yield from model_checks.findings(arguments.transcribe, fused_is_safe)
