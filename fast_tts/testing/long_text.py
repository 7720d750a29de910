"""Times a text of many segments through `FastTTS.stream`.

It uses only the public API, so that this file also runs on another release of the package.
"""

import json
import statistics
import subprocess
import sys
import time
import zlib
from pathlib import Path
from typing import Any

from fast_tts import FastTTS, ModelError


def time_stream(model: dict[str, Any], text: str, options: dict[str, Any], runs: int) -> dict[str, Any]:
    """`model` and `options` are the keywords of `FastTTS` and of `stream`."""
    rows, checksums = [], set()
    with FastTTS(**model) as tts:
        list(tts.stream(text.partition("\n")[0], **options))
        for _ in range(runs):
            started, first_audio, seconds, checksum = time.perf_counter(), 0.0, 0.0, 0
            for chunk in tts.stream(text, **options):
                first_audio = first_audio or time.perf_counter() - started
                seconds += chunk.duration if chunk.segment else 0  # A pause takes no work.
                checksum = zlib.crc32(chunk.audio.tobytes(), checksum)
            rows.append((seconds, seconds / (time.perf_counter() - started), 1000 * first_audio))
            checksums.add(f"{checksum:08x}")
    medians = map(statistics.median, zip(*rows, strict=True))
    names = "audio_s", "audio_per_second", "first_audio_ms"
    return dict(zip(names, medians, strict=True)) | {"checksum": " ".join(sorted(checksums))}


def in_checkout(folder: str, *arguments: Any) -> dict[str, Any]:
    """Run `time_stream` in a new process, which imports the package from `folder`."""
    if not Path(folder, "fast_tts", "__init__.py").is_file():
        raise ModelError(f"{folder} is not a checkout of fast_tts")
    code = """import json, runpy, sys
print(json.dumps(runpy.run_path(sys.argv[1])["time_stream"](*json.loads(sys.argv[2]))))"""
    # With -c, the working folder is the first on the import path.
    command = [sys.executable, "-c", code, __file__, json.dumps(arguments)]
    run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(run.stdout.splitlines()[-1])
