"""All of a model's decoding state on its device. One thread at a time may use it."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor

from fast_tts._patch import cards
from fast_tts._patch.kernels import Kernels, StoredWeights, kernels_for
from fast_tts._patch.kernels.cpu.threads import use_threads
from fast_tts._patch.kernels.plain import Bfloat16Kernels
from fast_tts._patch.model.alignment import Head, HeadReader
from fast_tts._patch.model.codec import Codec, float32_decoder
from fast_tts._patch.model.predictor import Predictor
from fast_tts._patch.model.prefill import Prefill
from fast_tts._patch.model.state import FrameState
from fast_tts._patch.model.talker import Talker
from fast_tts._patch.model.transfer import Download, InputBuffer, upload
from fast_tts._patch.runtime import graphs
from fast_tts._patch.runtime.decoder import Decoder, PendingAudio
from fast_tts._patch.runtime.memory import release_freed_memory
from fast_tts._patch.runtime.request import Request
from fast_tts.audio import Samples
from fast_tts.errors import ModelError
from fast_tts.options import EngineOptions

_PRIMED_VOICES = 8  # About 7 MB each.
_SETTINGS_BYTES = 512  # More than a slot's settings take in the input buffer, with their alignment.


class PrimedVoice(NamedTuple):
    """What a clone's reference determines, on the device."""

    embedded: Tensor  # Its part of the prompt.
    codec_state: list[Tensor]


class Runner:
    """Queues work on the device. Only `decode` and `codes` wait for it."""

    def __init__(
        self,
        qwen_model: Any,
        options: EngineOptions,
        kernels: Kernels | None = None,
        stored: StoredWeights | None = None,
    ) -> None:
        talker = qwen_model.talker
        embeddings, text_table = talker.model.codec_embedding.weight, talker.model.text_embedding.weight
        weights = (w for w in talker.parameters() if not (w is text_table and w.device.type == "cpu"))
        if len({(weight.device, weight.dtype) for weight in weights}) > 1:
            raise ModelError('streaming needs the model on one device, in one dtype: use device_map="cuda:0"')
        options.check_device(embeddings.device.type)
        self.options = options
        self.device: torch.device = embeddings.device
        self.dtype: torch.dtype = embeddings.dtype
        # An accelerator runs ahead of the host, and wants few shapes. A CPU is faster with exact shapes.
        self.runs_ahead = self.device.type != "cpu" or graphs.can_capture(self.device)

        slots, max_seq_len = options.slots, options.max_seq_len
        if self.device.type == "cpu" and options.threads:
            use_threads(options.threads)
        self.plain_kernels = kernels or self._choose_plain_kernels(stored)
        self.kernels: Kernels = self.plain_kernels
        inputs = InputBuffer(slots * _SETTINGS_BYTES + Prefill.input_bytes(talker, max_seq_len), self.device)
        self._inputs = inputs
        self._running, self._reference_frames = inputs.add(torch.bool, slots), inputs.add(torch.int64, slots)
        like = embeddings[0].to(self.kernels.activation_dtype(self.dtype))
        self.state = FrameState.allocate(
            self._running.device,
            self._reference_frames.device,
            max_seq_len,
            talker.config.num_code_groups,
            like,
        )
        self.codec = Codec(
            float32_decoder(qwen_model.speech_tokenizer.model, self.device), self.kernels, self.state
        )
        release_freed_memory(self.device)  # The codec's weights as they were read, before the caches.
        self.talker = Talker(talker, self.kernels, self.state, inputs)
        self.head: Head | None = None
        self._talker_stack = talker.model
        self.predictor = Predictor(talker, self.kernels, self.state, inputs)
        self._prefill = Prefill(talker, self.plain_kernels, self.talker, inputs)
        release_freed_memory(self.device)

        padded, bound = self.runs_ahead, self._with_kernels
        self.prefill_graph = graphs.PrefillGraph(
            bound(self._prefill.padded_step), self._prefill.longest_padded
        )
        self.predictor_graph = graphs.PredictorGraph(bound(self.predictor.step), slots, padded)
        self.talker_graph = graphs.TalkerGraph(bound(self.talker.step), slots, padded, max_seq_len)
        self.codec_graph = graphs.CodecGraph(bound(self.codec.step), self.codec.rows, padded)
        self.decoder = Decoder(self.codec, self.codec_graph, batches=padded)

        self._running_slots: list[int] = []
        self._lengths = [0] * slots  # At least the positions that each slot has filled.
        self._padded_lengths = [0] * slots  # Prefill also writes its padding to the cache.
        self._primed: LRUCache[bytes, PrimedVoice] = LRUCache(_PRIMED_VOICES)
        state = self.state
        cleared = (state.status, state.hidden, state.embedding, state.codes, self.talker.later_text[:, 0])
        self._slot_tensors = [[tensor[slot] for tensor in cleared] for slot in range(slots)]

    @property
    def is_captured(self) -> bool:
        """Whether the steps are graphs, which take the host almost no time to queue."""
        return self.decoder.stream is not None

    def read_head(self, head: Head | None) -> None:
        """Send this head's attention with the audio. Call it before any graph is captured."""
        stack, size = self.talker.transformer, self.state.codes.shape[:2]
        reader = head and HeadReader.of_head(self._talker_stack, stack, self.plain_kernels, head, *size)
        self.head, self.codec.reader, self.talker.readers = head, reader, [reader] if reader else []

    def capture_graphs(self) -> None:
        # Capturing runs each step a few times, so let those runs change no slot.
        self._set_running([])
        self._inputs.upload(self._running)
        self.codec.select({})
        graphs.capture([self.prefill_graph, self.predictor_graph, self.talker_graph], self.device)
        self.decoder.stream = graphs.capture([self.codec_graph], self.device)

    def discard_graphs(self) -> None:
        if self.is_captured:
            torch.get_device_module(self.device).synchronize(self.device)
        self.decoder.stream = None
        for graph in (self.prefill_graph, self.predictor_graph, self.talker_graph, self.codec_graph):
            graph.discard()

    def admits_quickly(self, request: Request) -> bool:
        """Whether `admit` will be one upload and one replay, and not many eager steps."""
        codes = request.prompt.reference_codes
        is_primed = codes is None or codes.tobytes() in self._primed
        return self.is_captured and self._fits_a_graph(request) and is_primed

    def admit(self, slot: int, request: Request) -> None:
        """Start a request in a free slot: prime the codec, run prefill, and sample the first code."""
        prompt = request.prompt
        talker_seed, predictor_seed = (np.random.SeedSequence(request.seed, spawn_key=[i]) for i in range(2))
        self.talker.sampler.configure(slot, request.talker, talker_seed)
        self.predictor.sampler.configure(slot, request.predictor, predictor_seed)
        self.talker.configure(slot, len(prompt), request.repetition_penalty, request.min_frames)
        self._set_running([slot])
        self._lengths[slot] = len(prompt)

        codes = prompt.reference_codes
        self._reference_frames.host[slot] = 0 if codes is None else len(codes)
        self._prefill.stage(slot, prompt, None if codes is None else self._prime(slot, codes))
        if self._fits_a_graph(request):
            _, self._padded_lengths[slot] = self.prefill_graph.shape_for(1, len(prompt))
            self.prefill_graph([0], len(prompt))
        else:
            self._prefill.exact_step(self.kernels, slot, len(prompt))
        self._prefill.add_later_text(slot, prompt.later_text_ids, 1)

    def extend(self, slot: int, request: Request, known: int) -> None:
        """Give a running slot the tokens of its later text from `known` on."""
        self._prefill.add_later_text(slot, request.prompt.later_text_ids, known)

    def advance(self, slots: Sequence[int], frames: int) -> None:
        """Generate up to `frames` more frames in each slot. A slot that samples the stop token halts."""
        self._select(slots)
        for length in self._next_lengths(slots, frames):
            self.predictor_graph(slots)
            self.talker_graph(slots, length)

    def predict(self, slot: int) -> None:
        """Do the first half of a frame, after which its codes can be decoded. `talk` must follow."""
        self._select([slot])
        self.predictor_graph([slot])

    def talk(self, slot: int) -> None:
        """Do the second half of a frame, which counts it and samples the next first code."""
        self.talker_graph([slot], *self._next_lengths([slot], 1))

    def read_status(self) -> Download:
        """Each slot's frames, next first code, and whether it has failed, after the work queued so far."""
        return Download(self.state.status)

    def decode(self, frames: Mapping[int, int]) -> dict[int, Samples]:
        """The audio of each slot's next so many frames."""
        return {slot: decoded.audio for slot, decoded in self.start_decode(frames).wait().items()}

    def start_decode(self, frames: Mapping[int, int], exclusive: bool = False) -> PendingAudio:
        return self.decoder.start(frames, exclusive)

    def codes(self, slot: int) -> Tensor:
        """The frames that a slot has generated, on the CPU."""
        start, frames = int(self._reference_frames.host[slot]), self.state.frames[slot]
        return self.state.codes[slot, start : start + frames].to("cpu", copy=True)

    def release(self, slot: int) -> None:
        # A NaN left in the cache would pass through the attention mask into the slot's next request.
        used = max(self._lengths[slot] + 1, self._padded_lengths[slot])
        self.talker.configure(slot, 0, 1.0, 0)
        self.codec.reset(slot)
        torch._foreach_zero_([self.talker.cache[slot, :, :used], *self._slot_tensors[slot]])

    def _choose_plain_kernels(self, stored: StoredWeights | None) -> Kernels:
        device, dtype = self.device, self.dtype
        if not (dtype == torch.bfloat16 and graphs.can_capture(device)):
            return kernels_for(device, dtype, self.options.quantize is not None, stored)
        may_fuse = self.options.backend in ("auto", "fused")
        return Bfloat16Kernels(not cards.has_bfloat16(device), uses_tf32=may_fuse and cards.has_tf32(device))

    def _select(self, slots: Sequence[int]) -> None:
        if slots != self._running_slots:
            self._set_running(slots)
            self._inputs.upload(self._running)

    def _next_lengths(self, slots: Sequence[int], frames: int) -> range:
        """Count so many more frames in each slot, and return the length of attention that each step needs."""
        lengths = self._lengths
        longest = max([lengths[slot] for slot in slots])
        for slot in slots:
            lengths[slot] += frames
        return range(longest + 1, longest + frames + 1)

    def _fits_a_graph(self, request: Request) -> bool:
        return self.runs_ahead and len(request.prompt) <= self._prefill.longest_padded

    def _set_running(self, slots: Sequence[int]) -> None:
        self._running_slots = list(slots)
        self._running.host.fill(False)
        self._running.host.put(slots, True)

    def _with_kernels(self, step: Callable[..., None]) -> Callable[..., None]:
        runner = weakref.proxy(self)  # A cycle would keep the device's memory until a garbage collection.
        return lambda *sizes: step(runner.kernels, *sizes)

    def _prime(self, slot: int, codes: NDArray[np.int64]) -> Tensor:
        """Leave the codec as if it had just decoded a clone's reference. Returns the reference, embedded."""
        key, in_slot = codes.tobytes(), self.state.codes[slot, : len(codes)]
        if voice := self._primed.get(key):
            self.decoder.restore(slot, voice.codec_state)
        else:
            upload(in_slot, codes)
            codec_state = self.decoder.prime(self.kernels, slot, len(codes))
            voice = self._primed[key] = PrimedVoice(self.predictor.embed(in_slot), codec_state)
        return voice.embedded
