"""One step of the step loop: schedule, queue work on the device, and deliver the finished results.

On a GPU, a step's work is queued before the previous step's results are read. So the card has work
while the host delivers audio.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from fast_tts._patch.model.transfer import Download
from fast_tts._patch.runtime.decoder import Decoded, PendingAudio
from fast_tts._patch.runtime.job import Job
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.scheduler import Scheduler
from fast_tts._patch.runtime.stream import RawChunk
from fast_tts.alignment.path import Attention
from fast_tts.errors import GenerationError, wrap_error
from fast_tts.results import CUT_OFF_MESSAGES

logger = logging.getLogger(__name__)

# Enough to cover a wait for the GIL. More would delay new requests, and run further past a stop token.
_FRAMES_PER_STEP = 2
_PREFILLS_PER_STEP = 4  # A burst starts sooner, and its first request waits only for a few short graphs.


class _Pending(NamedTuple):
    """Work that is queued on the device."""

    step: int
    queued_at: float
    result: Download | PendingAudio
    on_result: Callable[[Any, float], None]  # Takes the result, and the seconds that the work took.


class Stepper:
    """Runs the scheduler's jobs on the runner."""

    def __init__(self, runner: Runner, scheduler: Scheduler) -> None:
        self.runner, self._scheduler = runner, scheduler
        self._pending: deque[_Pending] = deque()
        self._overlapped: _Pending | None = None  # On a CPU, a chunk that other cores are decoding.
        self._step = 0
        self._collected_at = 0.0
        self._uncounted_sec = 0.0  # Work that counts as part of the next frames that end.

    def step(self) -> bool:
        """Returns False if there was nothing to do."""
        try:
            return self._try_step()
        except Exception as error:
            self._pending.clear()
            self._wait_for_codec()
            self._overlapped = None
            if jobs := list(self._scheduler.jobs.values()):
                self._fail(jobs, error)
            else:  # It would fail again in every step, and the waiting requests would never hear of it.
                for stream in self._scheduler.remove_all():
                    stream.send(_generation_error(error))
            return True

    def _try_step(self) -> bool:
        runner, scheduler = self.runner, self._scheduler
        self._step += 1
        had_pending = bool(self._pending or self._overlapped)
        for job in scheduler.cancelled():
            self._release(job)
        admitted = self._admit()
        for job in scheduler.jobs.values():
            if (longer := job.stream.request) is not job.request:
                runner.extend(job.slot, longer, job.request.frames_with_text)
                job.request = longer
                job.plan_chunk()

        if jobs := scheduler.runnable():
            if len(scheduler.jobs) == 1 and jobs[0].starts_safely:
                self._make_first_chunk(jobs[0])
            else:
                self._advance(jobs)
        self._collect_overlapped(wait=not jobs)
        if due := [job for job in scheduler.jobs.values() if job.needs_decoding]:
            self._decode(due, jobs)
        # Without graphs, queueing the next frames takes the host so long that audio must not wait for it.
        self._collect(wait_before=self._step if runner.is_captured else math.inf)
        return bool(had_pending or admitted or jobs or due)

    def _admit(self) -> list[Job]:
        admitted: list[Job] = []
        while len(admitted) < _PREFILLS_PER_STEP and (job := self._scheduler.admit_next(admitted)):
            admitted.append(job)
            if not self.runner.admits_quickly(job.request):  # Then no audio should wait for it.
                self._collect(wait_before=math.inf)
                self._prefill(job)
                break
            self._prefill(job)
        return admitted

    def _prefill(self, job: Job) -> None:
        self._collect_overlapped()
        started = perf_counter()
        try:
            self.runner.admit(job.slot, job.request)
            self._queue(started, self.runner.read_status(), partial(self._on_prefill, job))
        except Exception as error:
            self._fail([job], error)
        self._collect()

    def _advance(self, jobs: list[Job]) -> None:
        started, runner = perf_counter(), self.runner
        # A CPU has the status at once, so it checks for the stop token after every frame.
        frames = min(_FRAMES_PER_STEP if runner.runs_ahead else 1, *[job.frames_to_chunk_end for job in jobs])
        runner.advance([job.slot for job in jobs], frames)
        for job in jobs:
            job.advance(frames)
        self._queue(started, runner.read_status(), partial(self._on_status, jobs, frames))
        if not runner.runs_ahead:
            self._collect()

    def _make_first_chunk(self, job: Job) -> None:
        """Decode a lone job's first frame before the talker's step, which only the next frame needs."""
        started, runner = perf_counter(), self.runner
        runner.predict(job.slot)
        job.advance(1)
        self._queue(started, runner.read_status(), partial(self._on_status, [job], 0))
        self._collect()
        self._decode([job], [job])
        if not runner.is_captured:
            self._collect(wait_before=math.inf)
        if self._scheduler.holds(job):  # Or it has failed.
            started = perf_counter()
            runner.talk(job.slot)
            self._queue(started, runner.read_status(), partial(self._on_status, [job], 1))

    def _decode(self, due: list[Job], running: list[Job]) -> None:
        """Most urgent first. A CPU decodes one slot at a time, so that it need not wait for the rest."""
        runner = self.runner
        self._collect_overlapped()
        due = [job for job in due if self._scheduler.holds(job)]
        if not due or (not runner.runs_ahead and self._overlap(due[0], running)):
            return
        due.sort(key=lambda job: job.stream.clock.ends_at)
        # A lone request's first audio comes sooner if the codec does not share the card with the next frames.
        exclusive = len(self._scheduler.jobs) == 1 and not due[0].frames_decoded
        for group in [due] if runner.runs_ahead else ([job] for job in due):
            started = perf_counter()
            audio = runner.start_decode({job.slot: job.start_chunk() for job in group}, exclusive)
            self._queue(started, audio, partial(self._on_audio, group, running))
            if not runner.runs_ahead:
                self._collect()

    def _overlap(self, job: Job, running: list[Job]) -> bool:
        """Only for a lone job, since a batch needs every core. So do its first and last chunks."""
        if len(self._scheduler.jobs) > 1 or not job.frames_decoded or job.finish_reason:
            return False
        if not self.runner.kernels.can_overlap():
            return False
        frames = {job.slot: job.start_chunk()}
        audio = self.runner.kernels.overlap(lambda: self.runner.start_decode(frames).wait())
        self._overlapped = _Pending(self._step, 0, audio, partial(self._on_audio, [job], running))
        return True

    def _collect_overlapped(self, wait: bool = True) -> None:
        if (pending := self._overlapped) and (wait or pending.result.is_ready()):
            self._overlapped, started = None, perf_counter()
            audio = pending.result.wait()
            pending.on_result(audio, perf_counter() - started)  # Only this wait has delayed the frames.

    def _wait_for_codec(self) -> None:
        if self._overlapped:
            with suppress(Exception):  # Whoever collects the result gets it.
                self._overlapped.result.wait()

    def _queue(self, started: float, result: Download | PendingAudio, on_result: Callable[..., None]) -> None:
        self._pending.append(_Pending(self._step, started, result, on_result))

    def _collect(self, wait_before: float = 0) -> None:
        """Handle results in order: all of the steps before `wait_before`, and then those that are ready."""
        pending = self._pending
        while pending and (pending[0].step < wait_before or pending[0].result.is_ready()):
            _, queued_at, result, on_result = pending.popleft()
            value, now = result.wait(), perf_counter()
            seconds, self._collected_at = now - max(queued_at, self._collected_at), now
            on_result(value, seconds)

    def _on_prefill(self, job: Job, _status: object, seconds: float) -> None:
        job.prefill_ms = 1000 * seconds
        self._scheduler.record_prefill(job.request, seconds)

    def _on_status(self, jobs: list[Job], frames: int, status: NDArray[Any], seconds: float) -> None:
        rows, stop_token, ms = status.tolist(), self.runner.talker.stop_token, 1000 * seconds
        self._uncounted_sec += seconds
        if frames:
            self._scheduler.record_frames(frames, self._uncounted_sec)
            self._uncounted_sec = 0.0
        for job in jobs:
            job.decode_ms += ms
            generated, next_code, failed = rows[job.slot]
            has_ended = failed or next_code == stop_token or generated == job.request.max_frames
            if has_ended and not job.finish_reason and self._scheduler.holds(job):
                if failed:
                    self._fail([job], self._nan_error("the model's scores"))
                else:
                    job.finish("stop" if next_code == stop_token else job.request.limit, generated)

    def _on_audio(
        self, jobs: list[Job], running: list[Job], audio: Mapping[int, Decoded], seconds: float
    ) -> None:
        self._uncounted_sec += seconds
        for job in {*jobs, *running}:  # The codec's time delays every running job.
            job.decode_ms += 1000 * seconds
        for job in jobs:
            if self._scheduler.holds(job):  # Or it ended while its audio was pending.
                self._send(job, audio[job.slot])

    def _send(self, job: Job, decoded: Decoded) -> None:
        audio, first_codes, peaks, rows = decoded
        timing, stream = job.end_chunk(len(peaks)), job.stream
        if (frames := timing["chunk_steps"]) < len(peaks):  # The rest came after the stop token.
            audio = audio[: frames * self.runner.codec.samples_per_frame]
            first_codes, peaks, rows = first_codes[:frames], peaks[:frames], rows[:frames]
        if not math.isfinite(sum(peaks)):
            self._fail([job], self._nan_error("the codec's audio"))
            return
        if timing["is_final"]:
            if job.finish_reason in CUT_OFF_MESSAGES:
                logger.warning("after %d frames, %s", job.frames, CUT_OFF_MESSAGES[job.finish_reason])
            if job.request.keeps_codes:
                stream.codes = self.runner.codes(job.slot)
            self._release(job)
        attention = self.runner.head and Attention(job.request.prompt.text_tokens, rows)
        stream.send(RawChunk(audio, timing, first_codes, peaks, attention))
        if timing["is_final"]:
            self._scheduler.reserve_for_next_segment(stream)

    def _release(self, job: Job) -> None:
        self._wait_for_codec()
        with suppress(RuntimeError):  # A broken device fails here too; the next request reports it.
            self.runner.release(job.slot)
        self._scheduler.release(job)

    def _fail(self, jobs: Iterable[Job], error: Exception) -> None:
        for job in jobs:
            self._release(job)
            job.stream.send(_generation_error(error))

    def _nan_error(self, where: str) -> GenerationError:
        if self.runner.dtype == torch.float16:
            return GenerationError(
                f"NaN in {where}: float16 overflows in this model; use bfloat16 or float32"
            )
        return GenerationError(f"NaN in {where}: the checkpoint is probably damaged; download it again")


def _generation_error(error: Exception) -> Exception:
    return wrap_error(error, GenerationError, "generation failed")
