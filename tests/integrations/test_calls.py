"""What happens in a real call, through both plugins."""

import asyncio
from itertools import cycle

import pytest

from fast_tts.options import SpeechOptions, defaults_of
from fast_tts.text.words import words_of
from tests.integrations.bots import LiveKitBot, PipecatBot, until, words_in
from tests.integrations.conftest import broken_server
from tests.support.server import heard_in

pytestmark = pytest.mark.slow

PHRASES = ["Good morning.", "Hello world.", "Yes, please.", "No, thanks.", "Good evening.", "Welcome."]
LONG = " ".join(PHRASES * 2)  # Three utterances on the test's server.


def test_a_call_of_fifty_turns(bot, restartable, hear):
    phrases, replies = cycle(PHRASES), []
    in_flight = lambda: restartable.service.in_flight  # noqa: E731

    async def with_a_tool_call(during=None, filler=""):
        """The pause outlasts an utterance, as one of more than the server's minute would."""
        await bot.begin()
        await bot.write(first := next(phrases))
        await until(lambda: words_in(b"".join(bot.audio)) == words_of(first) and not in_flight())
        if filler:
            await bot.say_filler(filler)
            await until(lambda: words_in(b"".join(bot.audio)) == words_of(first + filler))
        if during:
            await asyncio.to_thread(during)
        await bot.write(" " + (second := next(phrases)))
        if during:
            await asyncio.to_thread(restartable.start)
        return f"{first} {filler} {second}", await bot.end()

    async def call():
        async with bot.running(restartable.url, timeout_sec=3):
            for turn in range(50):
                if turn % 10 == 3:
                    await bot.begin()
                    await bot.write(LONG)
                    await until(lambda: bot.audio)
                    await bot.interrupt()
                    await until(lambda: not in_flight())
                elif turn in (5, 15, 25):
                    replies.append(await with_a_tool_call(filler="Hello." * (turn > 5)))
                elif turn == 10:
                    replies.append((LONG, await bot.reply(LONG)))
                elif turn == 18:
                    replies.append(await with_a_tool_call(during=lambda: restartable.stop(drains=True)))
                elif turn in (20, 21):
                    assert not any(await bot.reply("😊" * (turn - 20)))
                elif turn in (35, 36, 37):
                    assert bool(bot.errors) == (turn > 35)
                    await asyncio.to_thread(restartable.stop)
                    assert not await bot.reply("Yellow orange.")
                else:
                    if turn == 38:
                        await asyncio.to_thread(restartable.start)
                    replies.append((text := next(phrases), await bot.reply(text)))

    asyncio.run(call())
    assert [words_in(audio) for _, audio in replies] == [words_of(text) for text, _ in replies]
    distinct = list(dict(replies).items())  # The others have the same samples.
    for at in range(0, len(distinct), 4):
        texts, pieces = zip(*distinct[at : at + 4], strict=True)
        assert heard_in(hear, pieces).split() == words_of(" ".join(texts))
    assert any("cannot reach" in error for error in bot.errors)
    whole = iter(map(words_of, bot.history))  # Parts of the interrupted replies are among them.
    assert all(words_of(text) in whole for text, _ in replies)
    assert "Yellow" not in " ".join(bot.history)


def test_a_segment_that_is_cut_off_is_reported_and_the_reply_goes_on(bot, demo_server, cuts_off):
    async def call():
        async with bot.running(demo_server.url):
            return await bot.reply("Please stop.\n\nGood morning.")

    assert words_in(asyncio.run(call())) == ["please", "stop", "good", "morning"]
    assert ["fell into a loop" in error for error in bot.errors] == [True]


@pytest.mark.parametrize(
    ("status", "message"), [(None, "sent nothing for"), (429, "busy"), (502, "busy"), (403, "and the key")]
)
def test_a_server_that_is_silent_or_busy_is_tried_again(bot, status, message, monkeypatch):
    monkeypatch.setattr("fast_tts.integrations._websocket._RETRY_SEC", 0.05)

    async def call():
        async with broken_server(status) as (url, attempts), bot.running(url, timeout_sec=0.5):
            assert not await bot.reply("Hello.")
        return attempts

    assert (len(asyncio.run(call())) > 1) == (status != 403)
    assert any(message in error for error in bot.errors)


def test_a_reply_that_breaks_off_is_not_repeated(bot, restartable, monkeypatch):
    monkeypatch.setattr("fast_tts.integrations._reply._WAIT_AFTER_SENTENCE_SEC", 60)

    async def call():
        async with bot.running(restartable.url):
            await bot.begin()
            await bot.write("Good morning.")
            await until(lambda: words_in(b"".join(bot.audio)) == ["good", "morning"])
            await asyncio.to_thread(restartable.stop)
            await asyncio.to_thread(restartable.start)
            await until(lambda: bot.errors)
            await bot.write(" Yellow orange.")
            return await bot.end(), await bot.reply("Welcome.")

    assert list(map(words_in, asyncio.run(call()))) == [["good", "morning"], ["welcome"]]
    if isinstance(bot, PipecatBot):
        assert bot.history == ["Good morning.", "Welcome."]


def test_pipecats_context_keeps_the_llms_own_text(server, monkeypatch):
    monkeypatch.setitem(defaults_of(SpeechOptions), "max_new_tokens", 3)  # A random model never stops.
    bot = PipecatBot()
    texts = [
        'Dr. Lee\'s fee is $1,250.75, e.g. today. "Really?" Yes!',
        "# Plan\n\n- **One** thing\n- [the guide](https://example.com/a)\n\n```\nx = 1\n```\n\nDone now. 😊",
        "<think>\nSay so.\n</think>\nSay so. [pause 0.2] See https://example.com/a now.",
        "你好，世界。今天很好。",
    ]

    async def call():
        async with bot.running(server.url):
            for text in texts:
                await bot.reply(text)
            await until(lambda: len(bot.history) == len(texts))

    asyncio.run(call())
    for kept, text in zip(bot.history, texts, strict=True):  # Pipecat chooses the spaces around marks.
        assert ("".join(kept.split()), words_of(kept)) == ("".join(text.split()), words_of(text))
    words = {frame.text for frame in bot.passed if isinstance(frame, bot.frames.TTSTextFrame)}
    assert {"fee", "Yes!", "thing", "Done", "See", "今"} <= words  # None was left to the end of its reply.


def test_the_options_reach_the_server(bot, demo_server, monkeypatch):
    service, seen = demo_server.service, []
    speak = service.speak
    monkeypatch.setattr(service, "speak", lambda *given: seen.append(given[1].options) or speak(*given))

    async def call():
        async with bot.running(demo_server.url, seed=7, raw_text=True, voice_tags=True):
            assert words_in(await bot.reply("[voice nova] Hello.")) == ["hello"]
            if isinstance(bot, LiveKitBot):
                bot.plugin.update_options(speed=2, raw_text=None)
                await bot.reply("Hello.")
                assert [seen[-1].get(name) for name in ("seed", "raw_text", "speed")] == [7, False, 2]

    asyncio.run(call())
    assert (seen[0]["seed"], seen[0]["raw_text"]) == (7, True)
