"""Opens a segment on the checkpoint that can speak with its voice."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.text.segments import Segment
from fast_tts.voices.choice import can_speak
from fast_tts.voices.voice import Voice

if TYPE_CHECKING:  # These import torch.
    from fast_tts._patch.model.prompt import PromptOptions
    from fast_tts._patch.runtime.handle import Handle
    from fast_tts._patch.session import Session

logger = logging.getLogger(__name__)

_ATTEMPT_SEED_STEP = 1 << 36  # Far from the seeds of other segments, and of their retries.


class SegmentStarter:
    """Prepares each voice's part of the prompt once."""

    def __init__(self, sessions: Sequence["Session"], is_cancelled: Callable[[], bool]) -> None:
        self._sessions, self._is_cancelled = sessions, is_cancelled
        self._prompts: dict[object, tuple[Session, PromptOptions]] = {}

    def open(
        self, request: SynthesisRequest, segment: Segment, index: int, is_open: bool = False, attempt: int = 0
    ) -> "Handle":
        voice, instruct = request.voice_of(segment)
        if index == 1 and isinstance(voice, Voice) and not voice.clip:
            logger.warning(
                "a designed voice changes from segment to segment; to keep it, freeze it into a clone: "
                "design_voice(..., freeze=True), or fast-tts voices add NAME --design ..."
            )
        if (key := (voice, instruct, request.language)) not in self._prompts:
            session = next(session for session in self._sessions if can_speak(session.info, voice))
            # The whole text goes in the prompt for clones too: fed by token, it is reported to sound rushed.
            self._prompts[key] = (
                session,
                session.prompt_options(*key, not request.word_by_word, self._is_cancelled),
            )
        session, prompt_options = self._prompts[key]
        # A seed for each segment, or a repeated sentence would sound exactly the same.
        seed = request.generation.seed
        seed = None if seed is None else seed + index + attempt * _ATTEMPT_SEED_STEP
        text = request.lexicon.apply(segment.text if is_open else segment.utterance)
        return session.open(text, prompt_options, request.generation, seed=seed, is_open=is_open)
