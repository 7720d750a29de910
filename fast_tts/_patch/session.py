"""The one interface to the runtime: prepare a model, and open requests on it."""

import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fast_tts import _compat
from fast_tts._patch import selftest
from fast_tts._patch.designed import SampleCache
from fast_tts._patch.kernels import StoredWeights
from fast_tts._patch.model.alignment import Head
from fast_tts._patch.model.prompt import Prompt, PromptBuilder, PromptOptions, Reference
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.reference import checked_codes, encode_voice, read_clone_prompt
from fast_tts._patch.runtime import loop as step_loop
from fast_tts._patch.runtime.handle import Handle
from fast_tts._patch.runtime.loop import StepLoop
from fast_tts._patch.runtime.memory import streams_that_fit
from fast_tts._patch.runtime.request import Request, RequestBuilder
from fast_tts._patch.selftest import heads
from fast_tts._patch.selftest.int8 import choose_quantization
from fast_tts._system import process
from fast_tts.checkpoint import CheckpointInfo, id_of_digests
from fast_tts.errors import ModelError
from fast_tts.options import EngineOptions, StreamOptions
from fast_tts.results import Backend
from fast_tts.text.languages import AUTO
from fast_tts.text.rules import TextRules
from fast_tts.voices.choice import usable_instruction
from fast_tts.voices.samples import Codes, Sample
from fast_tts.voices.voice import Voice

T = TypeVar("T")


class _Shared:
    """What all sessions of one model share. It does not keep the model alive."""

    def __init__(self, model: Any) -> None:
        _compat.check()
        self.info = CheckpointInfo.from_config(model.model.config.to_dict())
        self.prompts = PromptBuilder(model.model.config, model.processor.tokenizer)
        self.options = EngineOptions()
        self.lock = threading.Lock()
        self.loop: StepLoop | None = None
        self.started_with: tuple[EngineOptions, int] | None = None  # And the weights' address.
        self.process = 0
        self.samples = SampleCache()
        self.digests: Future[list[str]] | None = None

    def close(self) -> None:
        loop, self.loop = self.loop, None
        if loop:
            loop.close()


_shared: "weakref.WeakKeyDictionary[Any, _Shared]" = weakref.WeakKeyDictionary()


class Session:
    """Streaming on one `Qwen3TTSModel`. A session is cheap to create, and keeps its model alive."""

    def __init__(self, model: Any, digests: Future[list[str]] | None = None) -> None:
        if model not in _shared:
            weakref.finalize(model, _shared.setdefault(model, _Shared(model)).close)
        self.model, self._shared = model, _shared[model]
        self.info, self.prompts = self._shared.info, self._shared.prompts
        self._shared.digests = digests or self._shared.digests

    @property
    def weights_id(self) -> str | None:
        """The checkpoint's `weights_id`, or None for a model that the user loaded."""
        return id_of_digests(self._shared.digests.result()) if self._shared.digests else None

    @property
    def is_quantized(self) -> bool:
        return self.loop().runner.kernels.quantizes

    @property
    def runs_on(self) -> str:
        """The device and the weights, and the backend where there is a choice: "cuda:0, bfloat16, fused"."""
        loop = self.loop()
        device = loop.runner.device
        weights = "int8" if self.is_quantized else str(loop.runner.dtype).removeprefix("torch.")
        return (
            f"{device}, {weights}, {loop.backend}" if device.type == "cuda" else f"{device.type}, {weights}"
        )

    @property
    def head(self) -> Head | None:
        """The attention head that gives word times. With none, they are estimated."""
        return self.loop().runner.head

    @property
    def options(self) -> EngineOptions:
        return self._shared.options

    @property
    def device_type(self) -> str:
        return self.model.model.talker.codec_head.weight.device.type

    @property
    def backend(self) -> Backend:
        return self.loop().backend

    @property
    def slots(self) -> int:
        return self.loop().options.slots

    @property
    def busy_slots(self) -> int:
        return len(self.loop().scheduler.jobs)

    def prepare(self, options: EngineOptions, stored: StoredWeights | None = None) -> Backend:
        """Allocate the state and warm up now. If that fails, the earlier options stay.

        `stored` is only for a model that nobody can have changed since it was loaded.
        """
        options.check_device(self.device_type)
        return self.loop(options, stored).backend

    def prepare_unless_ready(self, most_streams: int) -> None:
        """Keep earlier options, or else take as many slots as fit, up to `most_streams`."""
        if self._shared.loop is None:
            self.prepare(_with_slots_that_fit(self.model.model, self.options, most_streams))

    def use_later(self, options: EngineOptions) -> None:
        """As `prepare`, but the next request does the work."""
        self._shared.options = options

    def loop(self, options: EngineOptions | None = None, stored: StoredWeights | None = None) -> StepLoop:
        """The running step loop. It is started again if the options differ, or the weights have moved."""
        shared, qwen_model = self._shared, self.model.model
        if shared.loop and shared.process != os.getpid():  # Neither the loop's thread nor torch's survive.
            raise ModelError(f"the model was prepared before this process forked; {process.FORK_ADVICE}")
        with shared.lock:
            options, weights_at = options or shared.options, qwen_model.talker.codec_head.weight.data_ptr()
            if shared.loop is None or shared.started_with != (options, weights_at):
                shared.close()
                # The loop keeps this, so it must not refer to the model.
                sampling = self.model._merge_generate_kwargs()
                choose_head = partial(heads.choose_head, self.info, self.prompts, sampling, shared.digests)
                shared.loop = _start_loop(self.model, options, stored, choose_head)
                shared.options, shared.started_with = options, (options, weights_at)
                shared.process = os.getpid()
            return shared.loop

    def on_device(self, work: Callable[[], T]) -> T:
        """For any use of the device outside the steps. Where the device allows it, they run side by side."""
        return self.loop().call(work) if self.device_type in step_loop.SINGLE_THREAD_DEVICES else work()

    def prompt_options(
        self,
        voice: Voice | str,
        instruct: str | None,
        language: str | None,
        whole_text_first: bool = True,
        is_cancelled: Callable[[], bool] = lambda: False,
        sample: Sample | None = None,
        known_samples: dict[str, Codes] | None = None,
    ) -> PromptOptions:
        """`voice` is a `Voice`, or a preset speaker as the config spells it. A new clip is encoded here."""
        instruct, language = usable_instruction(self.info, instruct), language or AUTO
        if isinstance(voice, str):
            return PromptOptions(language, whole_text_first, speaker=voice, instruct=instruct)
        reference = None
        if voice.clip:
            model = self.model
            reference = self.on_device(
                lambda: read_clone_prompt(model, encode_voice(model, voice, is_cancelled), None)
            )
            return PromptOptions(language, whole_text_first, reference=reference)
        if sample and whole_text_first:
            known = {} if known_samples is None else known_samples
            reference = self._sample_of(voice.description or "", sample, known, is_cancelled)
        description = " ".join(dict.fromkeys(filter(None, (voice.description, instruct))))
        return PromptOptions(language, whole_text_first, instruct=description, reference=reference)

    def _sample_of(
        self, description: str, sample: Sample, known: dict[str, Codes], is_cancelled: Callable[[], bool]
    ) -> Reference | None:
        """The call's other options are not used, because the speaker must not change with them."""
        text, language = sample.script(description, self.info.languages)
        key = hashlib.sha256(ascii((description, text, sample.seed)).encode()).hexdigest()[:16]

        def reference(codes: Codes) -> Reference | None:
            return (
                Reference(None, checked_codes(self.model, np.array(codes, np.int64)), text) if codes else None
            )

        def start(words: str, seed: int, most_frames: int, codes: Codes) -> Handle:
            prompt = PromptOptions(language, True, instruct=description, reference=reference(codes))
            handle = self.open(words, prompt, StreamOptions(max_new_tokens=most_frames + 1), seed=seed)
            handle.request = replace(handle.request, keeps_codes=True)
            return handle

        if key not in known:
            known[key] = self._shared.samples.get(key, text, sample.seed, start, is_cancelled)
        return reference(known[key])

    def count_tokens(self, text: str) -> int:
        return self.prompts.count_tokens(text)

    def open(
        self,
        text: str,
        prompt_options: PromptOptions,
        options: StreamOptions,
        *,
        seed: int | None = None,
        is_open: bool = False,
    ) -> Handle:
        """Check a request, and return its handle. If `is_open`, more text will follow through `extend`."""
        prompts, rules = self.prompts, self.info.text_rules
        builder = RequestBuilder(options, self.model._merge_generate_kwargs(), self.options.max_seq_len)
        prompt = prompts.build(rules.for_prompt(text), *prompt_options)
        request = builder.build(_with_starts_in(text, prompt, rules), seed, is_open)

        def extend(request: Request, text: str, is_open: bool) -> Request:
            longer = prompts.with_longer_text(request.prompt, rules.for_prompt(text))
            return builder.extend(request, _with_starts_in(text, longer, rules), is_open)

        return Handle(self.loop(), request, extend, self.model)


def _with_starts_in(text: str, prompt: Prompt, rules: TextRules) -> Prompt:
    tokens = prompt.text_tokens
    starts = rules.token_starts(text, tokens.starts)
    return prompt if starts is tokens.starts else replace(prompt, text_tokens=tokens._replace(starts=starts))


def _start_loop(
    model: Any, options: EngineOptions, stored: StoredWeights | None, choose_head: step_loop.ChooseHead
) -> StepLoop:
    qwen_model = model.model
    options = _with_slots_that_fit(qwen_model, options, options.slots)
    shapes, weight = Shapes.of_model(qwen_model), qwen_model.talker.codec_head.weight
    if weight.is_cpu:
        process.check_not_forked()
    if weight.is_mps:
        from fast_tts._patch.selftest import mps  # Late, because importing qwen-tts imports this module.

        if reason := mps.why_it_fails(shapes, weight.device):
            raise ModelError(f'MPS failed its check ({reason}); load the model with device_map="cpu"')
    if options.quantize == "auto":
        options = replace(options, quantize=choose_quantization(model, options.threads))
    plan = selftest.choose_plan(shapes, weight.device, weight.dtype, options)
    return StepLoop(qwen_model, options, plan, stored, choose_head)


def _with_slots_that_fit(qwen_model: Any, options: EngineOptions, most: int) -> EngineOptions:
    """A number that the user gave is kept. On a CPU, a slot takes memory only when it is used."""
    weight = qwen_model.talker.codec_head.weight
    if weight.is_cuda and options.max_streams is None:
        shapes = Shapes.of_model(qwen_model)
        most = streams_that_fit(
            [shapes],
            weight.device,
            weight.dtype,
            options.max_seq_len,
            most,
            is_loaded=True,
            quantize=options.quantize,
        )
    return replace(options, max_streams=options.max_streams or most)
