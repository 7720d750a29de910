"""How a reply is divided into utterances."""

import asyncio
import random

import pytest

from fast_tts.integrations._reply import Reply
from fast_tts.text.parsed import ParsedText
from fast_tts.text.words import letters_of


def utterances_of(pieces, most_chars, voice_tags=False):
    """A piece that is None is a flush, which is shown as a bar."""

    async def write(reply):
        for piece in pieces:
            reply.flush() if piece is None else reply.add(piece)
            await asyncio.sleep(0)
        reply.end()

    async def read(reply):
        texts = []
        while await reply.has_more():
            messages = []
            while messages[-1:] != [{"type": "input.done"}]:
                messages += await reply.next_messages(most_chars, 60)
            texts.append("".join(message.get("text", "|") for message in messages[:-1]))
            reply.finish_utterance(True, voice_tags)
        return texts

    async def run():
        return (await asyncio.gather(write(reply := Reply()), read(reply)))[1]

    return asyncio.run(run())


@pytest.mark.parametrize("seed", range(30))
def test_nothing_is_lost_or_repeated_and_no_utterance_is_too_long(seed):
    rng = random.Random(seed)
    parts = ["word ", "ends. ", "Dr. ", "\n\n", "你好。", "x" * 30, " ", None]
    pieces, most_chars = rng.choices(parts, k=150), rng.choice([1, 7, 50, 200])
    texts = [text.replace("|", "") for text in utterances_of(pieces, most_chars)]
    assert "".join(texts).rstrip() == "".join(filter(None, pieces)).rstrip()
    assert max(map(len, texts)) <= most_chars


@pytest.mark.parametrize("cut", [list, lambda text: [text]])
def test_an_utterance_ends_with_a_sentence(cut):
    sentence = "Ask Dr. Lee about $1,250.75 today. "
    texts = utterances_of(cut(sentence * 300), 4096)
    assert len(texts) == 4
    assert not any(text.replace(sentence, "") for text in texts)


def test_a_flush_keeps_its_place():
    assert utterances_of([None, "One", None, None, " two", None, " three"], 99) == ["One| two| three"]


@pytest.mark.parametrize("block", ["```python\n{}```", "<think>\n{}</think>"])
def test_a_block_that_is_left_out_stays_so_in_the_next_utterance(block):
    text = "Before.\n\n" + block.format("Never spoken. Really.\n" * 30) + "\n\nAfter."
    texts = utterances_of(text, 200)
    assert len(texts) > 3
    assert letters_of("".join(ParsedText(each).spoken_text for each in texts)) == "BeforeAfter"


def test_the_voice_goes_on_and_a_tag_that_is_only_mentioned_hides_nothing():
    texts = utterances_of(
        "[voice ryan] Use the <think> tag or ```this``` one.\n" + "More words. " * 30, 200, True
    )
    assert all(text.startswith("[voice ryan]More") for text in texts[1:])
    assert len(texts) > 1
