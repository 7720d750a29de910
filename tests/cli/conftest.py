import io
import sys

import pytest

from fast_tts.cli import main


@pytest.fixture
def run(checkpoint, tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODEL_PATH", str(checkpoint()))

    def run(*arguments, stdin=b"", terminal=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin), "cp1252"))
        for file in (sys.stdin, sys.stdout, sys.stderr):
            monkeypatch.setattr(file, "isatty", lambda: terminal)
        capsysbinary.readouterr()
        status = main(
            [
                *map(str, arguments),
                *([] if "voices" in arguments else ["--torch-device", "cpu", "--quantize", "none"]),
            ]
        )
        out, err = capsysbinary.readouterr()
        return status, out, [line for line in err.decode().splitlines() if "slower than real" not in line]

    return run


@pytest.fixture
def no_model_may_load(monkeypatch):
    monkeypatch.setattr(
        "fast_tts.pipeline.dispatcher.load_sessions", lambda *arguments: pytest.fail("the model was loaded")
    )
