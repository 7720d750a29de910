"""What the LLM's context holds after an interruption, through each framework's own output and clock."""

import asyncio
from contextlib import contextmanager

import pytest

from fast_tts.text.words import words_of
from tests.integrations.bots import PipecatBot, words_in
from tests.support.demo import RECORDINGS
from tests.support.speech import eventually

pytestmark = pytest.mark.slow

BEFORE = "Good morning. One two three four."
AFTER = " **Yes**, please. 😊\n\nFive six seven eight nine. No, thanks."
PAUSE_SEC, TICK_SEC = 1.5, 0.01


class ManualLoop(asyncio.SelectorEventLoop):
    """While it is stopped, its clock moves only in `advance`. So a slow machine gives the same result."""

    _stopped_at, _skipped = None, 0.0

    def time(self):
        return self._stopped_at or super().time() + self._skipped

    @contextmanager
    def stopped(self):
        self._stopped_at = self.time()
        try:
            yield
        finally:
            self._skipped, self._stopped_at = self._stopped_at - super().time(), None

    async def advance(self, seconds):
        for _ in range(round(seconds / TICK_SEC)):
            for _ in range(15):  # For all that follows from the last tick.
                await asyncio.sleep(0)
            self._stopped_at += TICK_SEC


@pytest.fixture
def loop():
    yield (loop := ManualLoop())
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


async def wait_for_audio(bot, text):
    words = words_of(text)
    least_sec = sum(len(RECORDINGS[word]) for word in words) / 24_000 - 0.1  # It is quicker to check.
    has_come = lambda: seconds_of(bot.audio) > least_sec and words_in(b"".join(bot.audio)) == words  # noqa: E731
    await asyncio.to_thread(eventually, has_come, 60)


def seconds_of(pieces):
    return sum(map(len, pieces)) / 48_000


async def reply_until(loop, bot, share, filler=""):
    """Play a share of a reply that pauses in the middle, interrupt it, and count the words that had begun."""
    bot.played.clear()
    turns = len(bot.history)
    with loop.stopped():
        await bot.begin()
        await bot.write(BEFORE)
        await wait_for_audio(bot, BEFORE)
        first_sec = seconds_of(bot.audio)
        if filler:
            await bot.say_filler(filler)
            await wait_for_audio(bot, BEFORE + filler)
        if share < 0.3:  # The LLM is still writing.
            await loop.advance(first_sec * share / 0.3)
        else:
            await loop.advance(0 if filler else first_sec + PAUSE_SEC)
            await bot.write(AFTER)
            await bot.end_text()
            await wait_for_audio(bot, BEFORE + filler + AFTER)
            await loop.advance((seconds_of(bot.audio) - seconds_of(bot.played)) * (share - 0.3) / 0.7)
        stopping = asyncio.create_task(bot.interrupt())
        await loop.advance(0.03)
        played = len(words_in(b"".join(bot.played)))
    await stopping
    await asyncio.to_thread(eventually, lambda: len(bot.history) > turns)
    return played


def assert_is_within_a_word(context, played, text):
    words = words_of(context)
    assert words == words_of(text)[: len(words)]
    assert abs(len(words) - played) <= 1, (context, played)


def test_after_an_interruption_at_ten_moments_the_context_is_what_was_played(bot, demo_server, loop):
    bot.plays, shares = True, (0.07, 0.15, 0.22, 0.29, 0.33, 0.45, 0.57, 0.69, 0.81, 0.93)

    async def call():
        async with bot.running(demo_server.url, timeout_sec=60):
            return [await reply_until(loop, bot, share) for share in shares]

    played = loop.run_until_complete(call())
    for context, words in zip(bot.history, played, strict=True):
        assert_is_within_a_word(context, words, BEFORE + AFTER)
    assert len(set(played)) >= 8
    assert not bot.errors


def test_in_pipecat_the_words_after_a_filler_keep_their_times(demo_server, loop):
    bot, filler = PipecatBot(), " Hello world."
    bot.plays = True

    async def call():
        async with bot.running(demo_server.url, timeout_sec=60):
            return [await reply_until(loop, bot, share, filler) for share in (0.55, 0.7, 0.85)]

    played = loop.run_until_complete(call())
    for context, words in zip(bot.history, played, strict=True):
        assert_is_within_a_word(context, words, BEFORE + filler + AFTER)
