"""One utterance to generate."""

from dataclasses import dataclass

from fast_tts._patch.model.prompt import Prompt
from fast_tts._patch.model.sampling import Sampling
from fast_tts.results import FinishReason


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    talker: Sampling
    predictor: Sampling
    repetition_penalty: float
    seed: int
    chunk_size: int
    min_frames: int
    max_frames: int  # The prompt and these fit the KV cache.
    limit: FinishReason  # What set `max_frames`.
    is_open: bool = False  # More text is to come, so the prompt's end mark and padding do not count yet.

    @property
    def frames_with_text(self) -> int:
        """Each frame reads one of the later tokens."""
        return min(self.max_frames, len(self.prompt.later_text_ids) - 2) if self.is_open else self.max_frames
