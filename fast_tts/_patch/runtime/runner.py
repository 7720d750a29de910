"""All of a model's decoding state on its device. One thread at a time may use it."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fast_tts._patch.kernels import Kernels, kernels_for
from fast_tts._patch.kernels.cpu.threads import use_threads
from fast_tts._patch.model.codec import Codec, float32_decoder
from fast_tts._patch.model.predictor import Predictor
from fast_tts._patch.model.prompt import embed_prompt, embed_text
from fast_tts._patch.model.state import FrameState
from fast_tts._patch.model.talker import Talker
from fast_tts._patch.runtime import graphs
from fast_tts._patch.runtime.decoder import Decoder, PendingAudio
from fast_tts._patch.runtime.memory import release_freed_memory
from fast_tts._patch.runtime.request import Request
from fast_tts.audio import Samples
from fast_tts.errors import ModelError
from fast_tts.options import EngineOptions

_PRIMED_VOICES = 8  # About 7 MB each.


class Progress(NamedTuple):
    frames: int
    stopped: bool  # The talker has drawn the stop token.
    finite: bool


class PrimedVoice(NamedTuple):
    """What a clone's reference fixes, on the device."""

    codes: Tensor
    embedded: Tensor  # Its part of the prompt.
    codec_state: list[Tensor]


class Runner:
    def __init__(self, stock: Any, options: EngineOptions) -> None:
        self._stock_talker = talker = stock.talker
        embeddings = talker.model.codec_embedding.weight
        if len({(weight.device, weight.dtype) for weight in talker.parameters()}) > 1:
            raise ModelError('streaming needs the model on one device, in one dtype: use device_map="cuda:0"')
        options.check_device(embeddings.device.type)
        self.options = options
        self.device: torch.device = embeddings.device
        self.dtype: torch.dtype = embeddings.dtype
        # An accelerator runs ahead of the host, and wants few shapes. A CPU is better off with exact ones.
        self.runs_ahead = self.device.type != "cpu" or graphs.can_capture(self.device)

        slots, max_seq_len = options.max_streams, options.max_seq_len
        if self.device.type == "cpu" and options.threads:
            use_threads(options.threads)
        self.plain_kernels = kernels_for(self.device, self.dtype, options.quantize is not None)
        self.kernels: Kernels = self.plain_kernels
        like = embeddings[0].to(self.kernels.activation_dtype(self.dtype))
        self.state = FrameState.allocate(slots, max_seq_len, talker.config.num_code_groups, like)
        self._codec = Codec(
            float32_decoder(stock.speech_tokenizer.model, self.device), self.kernels, self.state.codes
        )
        release_freed_memory(self.device)  # The codec's weights as they were read, before the caches.
        self._talker = Talker(talker, self.kernels, self.state)
        self._predictor = Predictor(talker, self.kernels, self.state)
        release_freed_memory(self.device)
        padded, bound = self.runs_ahead, self._with_kernels
        self.prefill_graph = graphs.PrefillGraph(bound(self._talker.read_staged), self._talker.longest_staged)
        self.predictor_graph = graphs.PredictorGraph(bound(self._predictor.step), slots, padded)
        self.talker_graph = graphs.TalkerGraph(bound(self._talker.step), slots, padded, max_seq_len)
        self.codec_graph = graphs.CodecGraph(bound(self._codec.step), self._codec.rows, padded)
        self._decoder = Decoder(self._codec, self.codec_graph, batches=padded)

        self._lengths = [0] * slots  # At least the positions that each slot has filled.
        self._origins = [0] * slots  # The frames of its reference, which come before its own.
        self._primed: OrderedDict[bytes, PrimedVoice] = OrderedDict()

    @property
    def overlaps(self) -> bool:
        """Whether frames can be made while audio is pending."""
        return self._decoder.stream is not None

    def capture_graphs(self) -> None:
        self._codec.select({})  # So that warming up decodes nothing.
        graphs.capture([self.prefill_graph, self.predictor_graph, self.talker_graph], self.device)
        self._decoder.stream = graphs.capture([self.codec_graph], self.device)

    def discard_graphs(self) -> None:
        if self._decoder.stream is not None:
            torch.get_device_module(self.device).synchronize(self.device)
        self._decoder.stream = None
        for graph in (self.prefill_graph, self.predictor_graph, self.talker_graph, self.codec_graph):
            graph.discard()

    def admit(self, slot: int, request: Request) -> None:
        """Start a request in a free slot: prime the codec, read the prompt and draw the first code."""
        talker_seed, predictor_seed = np.random.SeedSequence(request.seed).spawn(2)
        self._talker.sampler.configure(slot, request.talker, talker_seed)
        self._predictor.sampler.configure(slot, request.predictor, predictor_seed)
        self.state.running[slot].fill_(True)
        self.state.finite[slot].fill_(True)
        self._lengths[slot] = len(request.prompt)

        reference, talker = request.prompt.reference, self._talker
        embedded = self._prime(slot, reference.codes) if reference and reference.codes is not None else None
        self._origins[slot] = 0 if embedded is None else len(embedded)
        prompt, later_text = embed_prompt(self.plain_kernels, self._stock_talker, request.prompt, embedded)
        talker.configure(slot, len(prompt), later_text, request.repetition_penalty, request.min_frames)
        with graphs.without_cudnn_attention():
            if self.runs_ahead and len(prompt) <= talker.longest_staged:
                talker.stage(prompt)
                self.prefill_graph([0], len(prompt))
                output = talker.unstage(slot, len(prompt))
            else:
                output = talker.read(self.kernels, slot, prompt)
        talker.sample(self.kernels, slice(slot, slot + 1), output)

    def extend(self, slot: int, request: Request, known: int) -> None:
        """Give a running slot the tokens of its later text from `known` on."""
        ids = torch.tensor(request.prompt.later_text_ids[known:]).to(self.device)
        self._talker.set_later_text(slot, known, embed_text(self.plain_kernels, self._stock_talker, ids))

    def advance(self, slots: Sequence[int], frames: int) -> None:
        """Make up to `frames` more frames in each slot, without waiting for the device."""
        graphs.upload(self.state.running, dict.fromkeys(slots, True))
        for _ in range(frames):
            for slot in slots:
                self._lengths[slot] += 1
            self.predictor_graph(slots)
            self.talker_graph(slots, max(self._lengths[slot] for slot in slots))

    def progress(self) -> list[Progress]:
        """Wait for the device, and read how far each slot is."""
        state = self.state
        table = torch.stack([state.frames, state.first_code, state.finite.long()], 1).tolist()
        return [Progress(frames, code == self._talker.stop_token, bool(ok)) for frames, code, ok in table]

    def decode(self, frames: Mapping[int, int]) -> dict[int, Samples]:
        """The audio of each slot's next so many frames."""
        return self.start_decode(frames)()

    def start_decode(self, frames: Mapping[int, int]) -> PendingAudio:
        return self._decoder.start(frames)

    def codes(self, slot: int) -> Tensor:
        """The frames that a slot has made, on the CPU."""
        start, frames = self.state.reference_frames[slot], self.state.frames[slot]
        return self.state.codes[slot, start : start + frames].to("cpu", copy=True)

    def first_codes(self, frames: Mapping[int, range]) -> dict[int, list[int]]:
        """Of some of each slot's frames, in one read of the device."""
        parts = [
            self.state.codes[slot, self._origins[slot] :][span.start : span.stop, 0]
            for slot, span in frames.items()
        ]
        codes = iter(torch.cat(parts).tolist())
        return {slot: list(islice(codes, len(span))) for slot, span in frames.items()}

    def release(self, slot: int) -> None:
        self._talker.clear(slot, self._lengths[slot])
        for tensor in self.state.view(slice(slot, slot + 1)):
            tensor.zero_()
        self._decoder.reset(slot)

    def _with_kernels(self, step: Callable[..., None]) -> Callable[..., None]:
        runner = weakref.proxy(self)  # A cycle would keep the device's memory until a garbage collection.
        return lambda *sizes: step(runner.kernels, *sizes)

    def _prime(self, slot: int, codes: NDArray[np.int64]) -> Tensor:
        """Leave the codec as if it had just decoded a clone's reference, and return that embedded."""
        key = codes.tobytes()
        voice = self._primed.pop(key, None)
        on_device = voice.codes if voice else torch.tensor(codes).to(self.device)
        self.state.reference_frames[slot].fill_(len(codes))
        self.state.codes[slot, : len(codes)] = on_device
        if voice:
            self._decoder.restore(slot, voice.codec_state)
        else:
            codec_state = self._decoder.prime(self.kernels, slot, len(codes))
            voice = PrimedVoice(on_device, self._predictor.embed(on_device), codec_state)
        self._primed[key] = voice
        if len(self._primed) > _PRIMED_VOICES:
            self._primed.popitem(last=False)
        return voice.embedded
