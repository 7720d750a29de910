"""The step loop: one thread that owns the runner and never waits for a listener."""

import logging
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any

import numpy as np
import torch

from fast_tts._patch.runtime.decoder import PendingAudio
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.scheduler import Job, Scheduler
from fast_tts._patch.runtime.stream import Stream
from fast_tts._patch.runtime.warmup import warm_up
from fast_tts._threads import Worker
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.errors import FastTTSError, GenerationError, ModelError, first_line
from fast_tts.options import EngineOptions
from fast_tts.results import Backend, FinishReason

logger = logging.getLogger(__name__)

Timing = dict[str, Any]
Due = list[tuple[Job, FinishReason | None]]  # Jobs that have a chunk to send, and why they end, if they do.

_FRAMES_AHEAD = 32  # However large the chunks, cancellations and new requests are seen this often.
_KEPT_SLOT_POLL_SEC = 0.02
_LIMIT_WARNINGS = {
    "budget": "the model did not stop by itself, and was cut off after %d frames; try another seed",
    "max_seq_len": "the speech was cut off after %d frames; split the text, or raise max_seq_len",
}


class StepLoop:
    def __init__(self, stock: Any, options: EngineOptions) -> None:
        self.options = options
        self._scheduler = Scheduler(options.max_streams)
        self._inbox: SimpleQueue[Stream | None] = SimpleQueue()
        self._closed = False
        self._pending: tuple[list[tuple[Job, Timing]], PendingAudio] | None = None
        ready: Future[Backend] = Future()
        self._thread = Worker("step", partial(self._main, stock, ready), self.close)
        self._thread.start()
        try:
            self.backend = ready.result()
        except BaseException:
            self.close()
            raise

    @property
    def busy_slots(self) -> int:
        return len(self._scheduler.jobs)

    def notify(self, stream: Stream | None) -> None:
        """Submit a stream, or with None make the loop look at its streams again."""
        self._inbox.put(stream)
        if stream and self._closed:
            stream.outbox.put(_closed_error())

    def close(self) -> None:
        self._closed = True
        self._inbox.put(None)
        if threading.current_thread() is not self._thread:  # The garbage collector may call from there.
            self._thread.join()

    def _main(self, stock: Any, ready: Future[Backend]) -> None:
        device = stock.talker.device
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            try:
                with torch.no_grad():  # Not inference mode: stock's parameters become views of ours.
                    self._runner = Runner(stock, self.options)
                with torch.inference_mode():
                    ready.set_result(warm_up(self._runner, self.options.backend))
            except Exception as error:
                ready.set_exception(_as_ours(error, ModelError, "cannot prepare the model for streaming"))
                return
            with torch.inference_mode():
                self._serve()
        del self._runner

    def _serve(self) -> None:
        scheduler, idle = self._scheduler, True
        while not self._closed:
            self._read_inbox(wait=idle)
            try:
                idle = not self._round()
            except Exception as error:
                self._pending = None
                self._fail(list(scheduler.jobs.values()), error)
        self._read_inbox(wait=False)
        for stream in (*scheduler.waiting, *(job.stream for job in scheduler.jobs.values())):
            stream.outbox.put(_closed_error())

    def _read_inbox(self, wait: bool) -> None:
        timeout = _KEPT_SLOT_POLL_SEC if self._scheduler.waiting else None
        with suppress(Empty):
            while True:
                if stream := self._inbox.get(wait, timeout):
                    self._scheduler.submit(stream)
                wait = False

    def _round(self) -> bool:
        """Admit a request, then advance to the nearest end of a chunk. False if there was nothing to do."""
        runner, scheduler = self._runner, self._scheduler
        for job in scheduler.cancelled():
            self._release(job)
        if admitted := scheduler.admit_next():
            self._send_pending()
            self._prefill(admitted)
        for job in scheduler.jobs.values():
            if (longer := job.stream.request) is not job.request:
                runner.extend(job.slot, longer, job.request.frames_with_text)
                job.request = longer

        started, jobs = perf_counter(), scheduler.runnable()
        if not jobs:
            self._send_pending()
            return admitted is not None
        frames = min(_FRAMES_AHEAD, *(job.frames_to_chunk_end for job in jobs)) if runner.runs_ahead else 1
        runner.advance([job.slot for job in jobs], frames)
        self._send_pending()

        due = self._due(filter(scheduler.holds, jobs))
        self._decode(due, started)
        seconds, ended = perf_counter() - started, {job.slot for job, _ in due}
        for job in jobs:
            job.decode_ms += 0 if job.slot in ended else 1000 * seconds
        scheduler.note_frames(frames, seconds)
        return True

    def _decode(self, due: Due, started: float) -> None:
        runner = self._runner
        self._note_first_codes([job for job, _ in due])
        now: Due = []
        later: Due = []
        for job, reason in sorted(due, key=lambda entry: entry[0].stream.playing_until):
            # A first chunk must not wait, nor share the device. A last one frees its slot.
            (later if runner.overlaps and job.chunks_sent and not reason else now).append((job, reason))
        # A CPU decodes one slot at a time, so the most urgent need not wait for the others.
        for group in filter(None, [now] if runner.runs_ahead else ([entry] for entry in now)):
            audio = runner.decode(_unsent_frames(group))
            self._send(_end_chunks(group, started), audio)
        if later:
            wait = runner.start_decode(_unsent_frames(later))
            self._pending = _end_chunks(later, started), wait

    def _due(self, jobs: Iterable[Job]) -> Due:
        """Wait for the device."""
        progress = self._runner.progress()
        due: Due = []
        for job in jobs:
            job.frames, stopped, finite = progress[job.slot]
            if not finite:
                self._fail([job], self._not_finite("the model's scores"))
            elif stopped or job.frames == job.request.max_frames:
                due.append((job, "stop" if stopped else job.request.limit))
            elif job.frames_to_chunk_end == 0:
                due.append((job, None))
        return due

    def _note_first_codes(self, jobs: list[Job]) -> None:
        lists = {job.slot: job.stream.first_codes for job in jobs if job.stream.first_codes is not None}
        if spans := {job.slot: range(job.frames_sent, job.frames) for job in jobs if job.slot in lists}:
            for slot, codes in self._runner.first_codes(spans).items():
                lists[slot] += codes

    def _prefill(self, job: Job) -> None:
        started = perf_counter()
        try:
            self._runner.admit(job.slot, job.request)
            self._runner.progress()  # Waits for the device, so that the time is true.
        except Exception as error:
            self._fail([job], error)
        job.prefill_ms = 1000 * (perf_counter() - started)
        self._scheduler.note_prefill(job.request, job.prefill_ms / 1000)

    def _send_pending(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            chunks, wait = pending
            self._send(chunks, wait())

    def _send(self, chunks: Iterable[tuple[Job, Timing]], audio: Mapping[int, Samples]) -> None:
        for job, timing in chunks:
            if not self._scheduler.holds(job):  # It was cancelled, or failed, while its audio was pending.
                continue
            if not np.isfinite(audio[job.slot]).all():
                self._fail([job], self._not_finite("the codec's audio"))
                continue
            self._scheduler.note_sent(job.stream, timing["chunk_steps"])
            if reason := timing.get("finish_reason"):
                self._scheduler.note_finished(job.stream)
                if reason in _LIMIT_WARNINGS:
                    logger.warning(_LIMIT_WARNINGS[reason], job.frames)
                if job.stream.keeps_codes:
                    job.stream.codes = self._runner.codes(job.slot)
                self._release(job)
            job.stream.outbox.put((audio[job.slot], SAMPLE_RATE, timing))

    def _release(self, job: Job) -> None:
        with suppress(RuntimeError):  # A broken device fails here too; the next request reports it.
            self._runner.release(job.slot)
        del self._scheduler.jobs[job.slot]

    def _fail(self, jobs: Iterable[Job], error: Exception) -> None:
        for job in jobs:
            job.stream.outbox.put(_as_ours(error, GenerationError, "generation failed"))
            self._release(job)

    def _not_finite(self, where: str) -> GenerationError:
        if self._runner.dtype == torch.float16:
            return GenerationError(
                f"NaN in {where}: float16 overflows in this model; use bfloat16 or float32"
            )
        return GenerationError(f"NaN in {where}: the checkpoint is probably damaged; download it again")


def _unsent_frames(due: Due) -> dict[int, int]:
    return {job.slot: job.frames - job.frames_sent for job, _ in due}


def _end_chunks(due: Due, started: float) -> list[tuple[Job, Timing]]:
    for job, _ in due:
        job.decode_ms += 1000 * (perf_counter() - started)
    return [(job, job.end_chunk(reason)) for job, reason in due]


def _closed_error() -> GenerationError:
    return GenerationError("the model was closed or prepared again while it was speaking")


def _as_ours(error: Exception, kind: type[FastTTSError], summary: str) -> Exception:
    if isinstance(error, FastTTSError):
        return error
    ours = kind(f"{summary}: {first_line(error)}")
    ours.__cause__ = error
    return ours
