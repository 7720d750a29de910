"""The plugin, and LiveKit's own classes, against a real server."""

import asyncio
import subprocess
import sys

import pytest

from tests.conftest import import_or_skip
from tests.support.server import REPLY, REPLY_WORDS, heard_in

pytestmark = pytest.mark.slow


@pytest.fixture
def agents():
    return import_or_skip("livekit.agents")


@pytest.fixture
def plugin(agents, demo_server):
    from fast_tts.integrations.livekit import TTS

    return lambda **options: TTS(base_url=f"{demo_server.url}/v1", **options)


async def collect(stream):
    async with stream:
        return [event.frame.data.tobytes() async for event in stream]


def test_a_reply_in_tokens_is_heard_whole_and_starts_before_its_end(plugin, hear):
    async def run():
        stream = plugin(voice="nova", sample_rate=16_000).stream()
        for character in REPLY[:-5]:
            stream.push_text(character)
        first = await asyncio.wait_for(anext(stream), 60)
        stream.push_text(REPLY[-5:])
        stream.end_input()
        return [first.frame.data.tobytes(), *await collect(stream)]

    assert heard_in(hear, asyncio.run(run()), 16_000) == REPLY_WORDS


def test_an_emoji_alone_is_no_error_and_a_wrong_voice_is_not_tried_again(agents, plugin):
    async def say(text, **options):
        return await collect(plugin(**options).synthesize(text))

    assert not any(b"".join(asyncio.run(say("😊"))))
    with pytest.raises(agents.APIError, match="unknown voice") as error:
        asyncio.run(say("Hello", voice="nobody"))
    assert not error.value.retryable


@pytest.mark.parametrize("name", ["livekit", "pipecat"])
def test_no_torch_is_imported(name):
    import_or_skip(name)
    code = f"import sys, fast_tts.integrations.{name}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
