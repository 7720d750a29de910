"""The page, in headless Chromium."""

import asyncio
import re
import shutil
from itertools import pairwise

import pytest
import soundfile

from fast_tts._patch.runtime.runner import Runner
from fast_tts.demo import REFERENCE_CLIP, REFERENCE_TEXT
from fast_tts.server.speech import AsyncEncoder
from fast_tts.voices import library
from tests.conftest import import_or_skip, skip_outside_ci
from tests.support.demo import RECORDINGS, true_starts
from tests.support.server import is_same, listening, serving

pytestmark = pytest.mark.slow
sync_api = import_or_skip("playwright.sync_api")
expect, sync_playwright = sync_api.expect, sync_api.sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]
# Notes each piece of audio that is handed to the output: when it starts and ends, in samples.
SPY = """window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  window.output = this.context;
  played.push([Math.round(when * 24000), Math.round(when * 24000) + this.buffer.length]);
  start.call(this, when);
};"""
PAINTED = """() => {
  const canvas = document.querySelector("canvas");
  const { data } = canvas.getContext("2d").getImageData(0, Math.round(canvas.height * 0.45), canvas.width, 1);
  return data.filter((value, index) => index % 4 == 3 && value).length / canvas.width;
}"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        skip_outside_ci("the page's tests need chromium")
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=OFFLINE) as opened,
    ):
        yield opened


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.add_init_script(SPY)
        yield page
    assert errors == []


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").click()
    samples, rate = soundfile.read(started.value.path(), dtype="int16")
    assert rate == 24_000
    return started.value.suggested_filename, samples.tobytes()


def test_type_hear_see_and_download(page, demo_server):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(demo_server.url)
    expect(page.locator("#words")).to_contain_text("hello")
    page.get_by_label("Text").fill("Hello world")
    page.locator("#voice").select_option("nova")
    page.get_by_role("button", name="Speak").click()
    expect(page.get_by_role("status")).to_have_text("Done.")

    expect(page.locator("#first-audio")).to_have_text(re.compile(r"\d+ ms"))
    assert 0.05 < page.evaluate(PAINTED) < 0.66  # Words, with silence between them.
    samples = len(RECORDINGS["hello"]) + len(RECORDINGS["world"])
    played = page.evaluate("played")
    assert len(played) > 1
    assert sum(end - start for start, end in played) == samples
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(played))
    assert page.evaluate("output.currentTime * 24000") >= played[-1][1]
    name, audio = download(page)
    assert name == "speech.wav"
    assert is_same(audio, demo_server.service.tts.synthesize("Hello world").audio)
    assert all(url.removeprefix("blob:").startswith(demo_server.url) for url in asked)


def test_each_word_is_marked_while_it_is_heard_and_the_subtitles_are_offered(page, demo_server):
    text = "Hello world, one two three."
    page.add_init_script(
        'window.now = 0; Object.defineProperty(AudioContext.prototype, "currentTime", { get: () => now });'
        'Object.defineProperty(AudioContext.prototype, "outputLatency", { value: 0 });'
    )
    page.goto(demo_server.url)
    expect(page.locator("#words")).to_be_visible()
    page.get_by_label("Text").fill(text)
    page.get_by_role("button", name="Speak").click()
    with page.expect_download() as started:
        page.get_by_role("button", name="Subtitles").click()
    assert started.value.suggested_filename == "speech.srt"
    assert re.fullmatch(rf"1\n00:00:00,\d+ --> 00:00:0\d,\d+\n{text}\n\n", started.value.path().read_text())
    expect(page.locator("#spoken")).to_have_text(text)
    for word, start in zip(text.split(), true_starts("hello world one two three"), strict=True):
        page.evaluate("seconds => { now = played[0][0] / 24000 + seconds }", start + 0.15)
        expect(page.locator("#spoken .heard")).to_have_text(word)
    page.evaluate("now = 99")
    expect(page.get_by_role("status")).to_have_text("Done.")
    expect(page.locator("#spoken .heard")).to_have_count(0)


def test_stop_silences_and_frees_the_slot_and_a_broken_response_says_so(page, server, monkeypatch):
    page.goto(server.url)
    page.get_by_label("Text").fill("A long paragraph that a random model never ends.\n\n" * 50)
    page.get_by_role("button", name="Speak").click()
    expect(page.get_by_role("status")).to_have_text("Speaking…")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    server.wait_until_idle()
    assert page.evaluate("output.state") == "closed"
    assert download(page)[0] == "speech-unfinished.wav"

    page.get_by_role("button", name="Speak").click()
    expect(page.get_by_role("status")).to_have_text("Speaking…")
    monkeypatch.setattr(Runner, "advance", lambda *_: 1 / 0)
    expect(page.get_by_role("status")).to_contain_text("division by zero")


def test_a_key_and_an_uploaded_clip(page, base_twin):
    with serving(base_twin, max_streams=1, api_key="s3cret") as locked:
        page.goto(locked.url)
        page.get_by_label("API key").fill("s3cret")
        page.get_by_label("Text").fill("One two")
        page.get_by_label("Clip", exact=True).set_input_files(REFERENCE_CLIP)
        page.get_by_label("What the clip says").fill(REFERENCE_TEXT)
        with page.expect_request("**/speech") as request:
            page.get_by_role("button", name="Speak").click()
        expect(page.get_by_role("status")).to_have_text("Done.")
        assert request.value.post_data_json["ref_text"] == REFERENCE_TEXT
        clone = {"ref_audio": REFERENCE_CLIP, "ref_text": REFERENCE_TEXT}
        assert is_same(download(page)[1], locked.service.tts.synthesize("One two", **clone).audio)


def speak(page, status):
    page.get_by_role("button", name="Speak").click()
    expect(page.get_by_role("status")).to_contain_text(status)


def test_keys_and_clips_that_cannot_work_say_why_and_a_voice_is_saved(page, base_twin, saved_voices):
    with serving(base_twin, max_streams=1, api_key="k", allow_voice_upload=True, max_upload_mb=1) as server:
        page.goto(server.url)
        for key, status in (("x", "key is wrong"), ("“k”", "curly quotes")):
            page.get_by_label("API key").fill(key)
            page.get_by_label("API key").blur()
            expect(page.get_by_role("status")).to_contain_text(status)
        page.get_by_label("API key").fill("k")
        speak(page, "Choose a clip")
        for size, status in (
            (800_000, "The clip is 0.8 MB, and the limit is 0.75 MB"),
            (9, "The clip is not audio"),
        ):
            page.locator("#clip").set_input_files(
                {"name": "a", "mimeType": "audio/wav", "buffer": bytes(size)}
            )
            speak(page, status)
        page.get_by_role("button", name="Remove the clip").click()
        expect(page.locator("#no-voice")).to_have_text("Choose a clip below")
        page.locator("#clip").set_input_files(REFERENCE_CLIP)
        page.get_by_label("Name to save").fill("Me")
        page.get_by_role("button", name="Save as a voice").click()
        expect(page.locator("#voice-status")).to_have_text("Saved as me.")
        expect(page.locator("#voice option")).to_have_text(["me"])
        speak(page, "Done.")


def test_a_text_with_no_words_says_why_and_keeps_the_last_speech(page, demo_server):
    page.goto(demo_server.url)
    page.get_by_label("Text").fill("Hello")
    speak(page, "Done.")
    before = download(page), page.locator("dl").inner_text()
    for text in ("...", "😊", "```\nx = 1\n```"):
        page.get_by_label("Text").fill(text)
        speak(page, "nothing to say")
        assert (download(page), page.locator("dl").inner_text()) == before


def test_saving_losing_and_deleting_a_voice_on_a_server_with_three_checkpoints(
    page, checkpoint, saved_voices, tmp_path
):
    extra = tuple(str(checkpoint(*kind)) for kind in (["base"], ["voice_design", "tiny-wide"]))
    settings = {"max_streams": 1, "max_seq_len": 256, "api_key": "k", "allow_voice_upload": True}
    line, voice, asked = page.locator("#voice-status"), page.locator("#voice"), []
    page.on("request", lambda request: request.method == "POST" and asked.append(request))
    page.on("dialog", lambda dialog: dialog.accept())

    def save(name):
        page.locator("#clip").set_input_files(REFERENCE_CLIP)
        page.get_by_label("Name to save").fill(name)
        page.get_by_label("Name to save").press("Enter")

    with serving("demo", extra_model=extra, **settings) as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("k")
        expect(page.locator("#words")).to_be_visible()
        voice.select_option("(designed from a description)")
        expect(page.locator("#words")).to_be_hidden()
        expect(page.locator("#language")).to_contain_text("korean")
        page.get_by_label("Description of the voice").fill("A sailor")
        page.get_by_label("Language").select_option("korean")
        page.get_by_label("Text").fill("Words that the demo lacks")
        speak(page, "cut off")  # A random model never stops.
        assert asked.pop().post_data_json["task_type"] == "VoiceDesign"
        page.get_by_label("Language").select_option("")
        page.get_by_label("Text").fill("Hello")

        page.locator("#clip").set_input_files(copy := shutil.copy(REFERENCE_CLIP, tmp_path / "gone.flac"))
        page.get_by_label("What the clip says").fill("Other words")
        copy.unlink()
        speak(page, "moved, changed or deleted")
        save("alloy")
        expect(page.get_by_label("What the clip says")).to_have_value("")
        expect(line).to_contain_text("already")
        assert [request.url.rpartition("/")[2] for request in asked] == ["voices"]
        speak(page, "cut off")
        expect(line).to_contain_text("already")

        asked.clear()
        page.get_by_label("Name to save").fill("one")
        page.evaluate("() => [1, 2].forEach(() => document.getElementById('save').click())")
        expect(line).to_have_text("Saved as one.")
        assert len(asked) == 1
        page.get_by_label("API key").fill("mistyped")
        speak(page, "key is wrong")
        page.get_by_label("API key").fill("k")
        library.remove("one")
        speak(page, "“one” is no longer on the server")
        assert len(asked) == 1

        save("two")
        page.get_by_role("button", name="Delete it").click()
        expect(line).to_have_text("Deleted two.")
        assert (library.names(), voice.input_value()) == ([], "")


def test_a_message_about_the_server_goes_when_it_is_ready(page):
    with serving("demo", load=False, max_streams=1) as server:
        page.goto(server.url)
        expect(page.get_by_role("status")).to_contain_text("still loading")
        server.service.load()
        server.service.state = "ready"
        expect(page.get_by_role("status")).to_have_text("The server is ready.")
    speak(page, "does not answer")
    with server.service.tts, listening(server.service, server.port):
        expect(page.get_by_role("status")).to_have_text("The server is ready.")


def test_a_stopped_server_keeps_the_last_speech_and_a_new_one_is_noticed(page, checkpoint):
    with serving("demo", max_streams=1) as first:
        page.goto(first.url)
        page.get_by_label("Speed").press("ArrowDown")
        expect(page.get_by_label("Speed")).to_have_value("0.95")
        page.get_by_label("Text").fill("Hello")
        speak(page, "Done.")
        before = download(page)
    speak(page, "Is fast-tts serve running?")
    assert download(page) == before
    with serving(checkpoint(), port=first.port, max_streams=1, max_seq_len=32):
        speak(page, "cut off, because it was too long")
        expect(page.locator("#model")).to_have_text(checkpoint().name)
        expect(page.locator("#voice")).to_contain_text("uncle_fu")


def test_a_slow_server_is_played_without_a_gap(page, demo_server, monkeypatch):
    encode = AsyncEncoder.encode

    async def slowly(encoder, audio):
        await asyncio.sleep(len(audio) / 24_000 / 1.3)
        return await encode(encoder, audio)

    monkeypatch.setattr(AsyncEncoder, "encode", slowly)
    page.goto(demo_server.url)
    page.get_by_label("Text").fill("One two three four five six")
    speak(page, "Done.")
    assert all(earlier[1] == later[0] for earlier, later in pairwise(page.evaluate("played")))


def test_text_stays_text(page, demo_server, monkeypatch):
    markup = "<img src=x onerror=alert(1)>"
    monkeypatch.setattr(demo_server.service.voices, "names", lambda with_saved: [markup])
    page.goto(demo_server.url)
    page.locator("#voice").select_option(label=markup)
    speak(page, f"The voice “{markup}” is no longer")
    assert page.locator("img").count() == 0


def test_a_page_of_another_origin_gets_no_speech(page, server, demo_server):
    page.goto(f"{server.url}/health")
    before = demo_server.metric("first_audio_seconds_count")
    script = """async (url) => {
      await fetch(`${url}/v1/audio/speech`, { method: "POST", mode: "no-cors", body: '{"input": "Hello"}' });
      const socket = new WebSocket(`${url.replace("http", "ws")}/v1/audio/speech/stream`);
      return new Promise((resolve) => (socket.onopen = socket.onerror = (event) => resolve(event.type)));
    }"""
    assert page.evaluate(script, demo_server.url) == "error"
    assert demo_server.metric("first_audio_seconds_count") == before
