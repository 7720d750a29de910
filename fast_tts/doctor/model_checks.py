"""Runs the checks on a loaded model."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from fast_tts._patch.diagnostics.inspection import Decodes, Inspector
from fast_tts.asr import transcribe, word_error_rate
from fast_tts.checkpoint import BASE, VOICE_DESIGN
from fast_tts.demo import REFERENCE_CLIP, REFERENCE_TEXT
from fast_tts.doctor import speech
from fast_tts.doctor.report import Finding, attempt, judge
from fast_tts.engine import FastTTS
from fast_tts.pipeline.tasks import tasks_of
from fast_tts.results import Chunk
from fast_tts.text.parsed import ParsedText
from fast_tts.voices.voice import Voice

_DESCRIPTION = "A calm, clear adult voice."
_FRAMES_COMPARED = 12  # qwen-tts is slow.
_FRAMES_TIMED = 32
_WHY = {
    "fused": "its kernels match the plain ones, and were captured",
    "graphs": "they were captured, and match the eager step",
}
_WHY_NOT_FASTER = {"graphs": "the fused kernels failed", "eager": "the CUDA graphs failed"}
_SLOWER_PATH = (
    "speech is right but slower; the warning on stderr gives the cause, and a newer torch may fix it"
)
_FRAMES_DECODED = 100  # Past the codec's window, if the text lasts that long.


class ModelChecks:
    """A Base or VoiceDesign model that is given no voice gets a built-in one."""

    def __init__(self, tts: FastTTS, text: str | None = None, **voice: Any) -> None:
        info = tts.info
        has_voice = any(voice.get(name) is not None for name in ("voice", "speaker", "ref_audio", "ref_text"))
        if info.kind == BASE and not has_voice:
            voice |= {"ref_audio": REFERENCE_CLIP, "ref_text": REFERENCE_TEXT}
        if info.kind == VOICE_DESIGN and not (has_voice or voice.get("instruct")):
            voice["instruct"] = _DESCRIPTION
        self._tts, self._voice = tts, voice
        self._text = info.text_rules.example if text is None else text
        self._spoken_text = ParsedText(self._text).spoken_text
        # The text as one utterance too, since some faults start only after some seconds.
        self._request = request = tts.dispatcher.request(" ".join(self._text.split()), voice)
        self._utterance = next(task.segment.utterance for task in tasks_of(request) if task.segment)
        self._inspector = Inspector(tts.session, request.voice, request.options["instruct"], request.language)

    def findings(self, with_whisper: bool, with_fused: bool = True) -> Iterator[tuple[str, Finding]]:
        checks: dict[str, Callable[[], Finding]] = {
            "path": self._path,
            "codes": self._codes,
            "codec": lambda: speech.check_codec(*self._decodes),
            "harmonics": lambda: speech.check_harmonics(*self._decodes),
        }
        if isinstance(voice := self._request.voice, Voice) and voice.clip:
            likeness = partial(self._inspector.likeness, voice.clip)
            checks["likeness"] = lambda: speech.check_likeness(likeness, *self._decodes)
        checks["audio"] = lambda: speech.check_audio(self._spoken[0])
        checks["segments"] = lambda: speech.check_segments(self._spoken[0], self._spoken_text)
        checks["speed"] = lambda: speech.check_speed(*self._spoken)
        checks["word times"] = self._word_times
        if with_whisper:
            checks["words"] = self._words
        if self._inspector.has_backends:
            checks["backends"] = partial(self._backends, with_fused)
        for name, check in checks.items():
            yield name, attempt(check)

    def _path(self) -> Finding:
        backend, wanted = self._tts.backend, self._tts.session.options.backend
        fell_back = backend != wanted and (
            wanted != "auto" or (backend == "eager" and self._inspector.has_backends)
        )
        if backend == wanted == "eager":
            why = "it was asked for"
        elif not self._inspector.has_backends:
            why = "graphs need a CUDA device"
        else:
            why = _WHY_NOT_FASTER[backend] if fell_back else _WHY[backend]
        return judge(not fell_back, f"{backend}, because {why}", _SLOWER_PATH, "warn", backend=backend)

    def _backends(self, with_fused: bool) -> Finding:
        times = {
            backend: self._inspector.frame_ms(backend, self._utterance, _FRAMES_TIMED)
            for backend in ("eager", "graphs", "fused")
            if with_fused or backend != "fused"  # One that failed the self-test could crash this process.
        }
        parts = (f"{name} {'did not run' if ms is None else f'{ms:.1f} ms'}" for name, ms in times.items())
        summary = f"a frame with the codec: {', '.join(parts)}"
        return judge(None not in times.values(), summary, _SLOWER_PATH, "warn", frame_ms=times)

    def _codes(self) -> Finding:
        agreement = self._inspector.agreement(self._utterance, _FRAMES_COMPARED)
        return speech.check_codes(*agreement, "int8" if self._inspector.quantized else self._inspector.dtype)

    def _word_times(self) -> Finding:
        sources = [chunk.timer.timing().source for chunk in self._spoken[0] if chunk.timer and chunk.is_final]
        head, followed = self._tts.session.head, sources.count("attention")
        summary = (
            f"from head {head.index} of layer {head.layer} in {followed} of {len(sources)} segments"
            if head
            else "estimated from the pauses, because no attention head follows the text"
        )
        advice = "speech is right, but subtitles and barge-in are less exact where times are estimated"
        return judge(
            followed == len(sources), summary, advice, "warn", head=head and list(head), sources=sources
        )

    def _words(self) -> Finding:
        audio = np.concatenate([chunk.audio for chunk in self._spoken[0]])
        rules = self._tts.info.text_rules
        language = "english" if self._text == rules.example else rules.language or self._request.language
        transcript = transcribe(audio, language)
        return speech.check_words(transcript, word_error_rate(self._spoken_text, transcript))

    @cached_property
    def _decodes(self) -> Decodes:
        return self._inspector.decodes(self._utterance, _FRAMES_DECODED)

    @cached_property
    def _spoken(self) -> tuple[list[Chunk], float, float]:
        """The text through `FastTTS`, with the seconds to its first chunk and to its last."""
        started = time.perf_counter()
        stream = self._tts.stream(self._text, seed=0, skip_guards="all", **self._voice)
        chunks, first_audio = [next(stream)], time.perf_counter() - started
        chunks += stream
        return [chunk for chunk in chunks if not chunk.is_pause], first_audio, time.perf_counter() - started
