"""Starts a segment on its first words, and extends it as more arrive."""

from fast_tts.pipeline.producer import Producer
from fast_tts.pipeline.segment import SegmentGenerator
from fast_tts.text.segments import Segment
from fast_tts.text.tags import Pause


class WordByWordProducer(Producer):
    """For a listener who should not have to wait for the end of a sentence."""

    _growing: SegmentGenerator | None = None

    def _next_item(self) -> Segment | Pause | None:
        return self.text.next(self._grow)

    def _grow(self, prefix: str) -> bool:
        """Returns False if the utterance has ended, so that it takes no more text."""
        segment = Segment(prefix, voice=self.request.segmenter.voice)
        self._growing = self._growing or self._start_segment(segment, is_open=True)
        self._growing.extend(segment, is_open=True)
        return not self._growing.is_done

    def _start_item(self, item: Segment | Pause | None) -> bool:
        growing, self._growing = self._growing, None
        if growing is None:
            return super()._start_item(item)
        if isinstance(item, Segment):
            growing.extend(item, is_open=False)
        else:  # The utterance ended before its text did. The rest begins a new one.
            self.request.segmenter.commit_prefix()
        return True

    def _on_segment_done(self, generator: SegmentGenerator) -> None:
        super()._on_segment_done(generator)
        self.text.wake()
