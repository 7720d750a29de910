"""The command, in this process."""

import io
import re

import numpy as np
import pytest
import soundfile

from fast_tts import InputError, __version__
from fast_tts.audio.devices import list_outputs
from tests.support.sound_card import sound_of
from tests.support.speech import FRAME, clip, speak

SHORT = ("--max-new-tokens", "5", "--seed", "1")


def assert_holds(file, result):
    np.testing.assert_allclose(soundfile.read(file)[0], result.audio, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        (["--text", "Hello мир"], b""),
        (["--text", "Hello", "мир"], b""),
        (["Hello", "--language", "auto", "мир"], b""),
        ([], "Hello мир\n".encode()),
        (["-"], "Hello\r\nмир\r\n".encode("utf-8-sig")),
    ],
)
def test_every_way_to_give_the_text(run, tts, arguments, stdin):
    status, out, err = run(*arguments, "--output", "out.wav", *SHORT, stdin=stdin)
    assert (status, out, len(err)) == (0, b"", 1)
    assert re.match(
        r"0.32 s of audio in out.wav, first audio after \d+ ms, [\d.]+x real time \(cpu, \w+\)", err[0]
    )
    assert_holds("out.wav", tts.synthesize("Hello мир", seed=1, max_new_tokens=5))


def test_flags_reach_the_model_and_stdout_holds_only_the_wav(run, tts):
    flags = "--speaker ryan --language ru --chunk-size 2 --temperature 1.5 --top-k 9 --no-subtalker-dosample"
    status, out, _ = run("Hello", "--output", "-", *flags.split(), *SHORT)
    options = {
        "speaker": "Ryan",
        "language": "Russian",
        "temperature": 1.5,
        "top_k": 9,
        "subtalker_dosample": False,
    }
    assert (status, len(out)) == (0, 44 + 2 * 4 * FRAME)
    assert_holds(io.BytesIO(out), tts.synthesize("Hello", seed=1, max_new_tokens=5, **options))


def test_cloning_and_designing(run, checkpoint):
    soundfile.write("me.wav", *clip())
    voices = [
        ("base", "--ref-audio", "me.wav", "--ref-text", "Hello world"),
        ("base", "--ref-audio", "me.wav"),
        ("voice_design", "--instruct", "Deep."),
        ("voice_design", "--instruct", "Bright."),
    ]
    runs = [run("Hello", "-o", "-", "--model", checkpoint(kind), *flags, *SHORT) for kind, *flags in voices]
    assert {status for status, _, _ in runs} == {0}
    assert len({out for _, out, _ in runs}) == 4


def test_a_runaway_is_not_a_success(run):
    status, _, err = run("Hello", "--output", "out.wav", "--skip-guard", "retry")
    assert status == 3
    assert "did not stop by itself" in err[0]
    assert err[-1].endswith("cut off by budget")
    assert soundfile.info("out.wav").frames == 132 * FRAME


@pytest.mark.parametrize("text", ["", "   ", "\u200b", "...", "\u3164"])
def test_nothing_to_say_is_the_same_error_everywhere(run, tts, model, no_model_may_load, text):
    for library_call in (tts.stream, lambda text: speak(model, text)):
        with pytest.raises(InputError, match="nothing to say") as caught:
            library_call(text)
        assert run("--text", text) == (2, b"", [f"fast-tts: error: {caught.value}"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("Hi --output missing/out.wav", "there is no folder missing"),
        ("Hi --output out.aiff", "must end in one of .wav"),
        ("Hi --speaker Nobody", "unknown speaker"),
        ("Hi --language xx", "unknown language"),
        ("Hi --chunk-size 0", "chunk_size must be"),
        ("Hi --max-seq-len 3", "max_seq_len must be"),
        ("Hi --chunk-size many", "invalid int value"),
        ("Hi --min-start-sec -1", "min_start_sec must be"),
        ("Hi --ref-audio me.wav", "cannot clone a voice"),
        ("Hi --model ./nowhere", "no model folder"),
        ("Hi --device nothing-of-that-name", "audio"),
        ("Hi --text there", "give the text once"),
        ("Hi --speak Ryan", "unrecognized arguments"),
        ("--speed 1 serve", "must come first"),
        ("Hi --file a.txt", "not both"),
        ("--file missing.txt", "No such file"),
        ("Hi --subtitles a.txt", "must end in one of .srt, .vtt"),
        ("Hi --resume", "needs a file"),
        ("Hi --speed 0.1", "speed must be"),
        ("Hi --design Deep", "cannot design a voice"),
        ("Hi [pause 99s]", "at most 60 s"),
        ("--encoding base64", "unknown encoding"),
    ],
)
def test_bad_input_is_one_line_before_the_model_loads(run, no_model_may_load, arguments, message):
    status, out, err = run(*arguments.split())
    assert (status in (1, 2), out, len(err)) == (True, b"", 1)
    assert message in err[0]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_stdin_in_another_encoding_is_refused_with_the_cause(run, no_model_may_load, encoding):
    status, _, (line,) = run(stdin="Un café.".encode(encoding))
    assert (status, "UTF-8" in line) == (2, True)


def test_a_terminal_is_neither_waited_on_for_text_nor_sent_audio(run, no_model_may_load):
    assert "no text to speak" in run(terminal=True)[2][0]
    assert "not the terminal" in run("Hi", "-o", "-", terminal=True)[2][0]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("docter", "did you mean fast-tts doctor?"),
        ("Doctor", "did you mean fast-tts doctor?"),
        ("server --port 9000", "did you mean fast-tts serve?"),
        ("--model demo server", "did you mean fast-tts serve?"),
        ("voice list", "did you mean fast-tts voices?"),
        ("help", "did you mean fast-tts --help?"),
        ("help serve", "did you mean fast-tts --help?"),
        ("tune --threads 4", "see fast-tts tune --help"),
        ("tune the radio", "see fast-tts tune --help"),
        ("notes.txt", "read it with --file"),
    ],
)
def test_a_near_miss_is_not_spoken(run, no_model_may_load, tmp_path, arguments, advice):
    (tmp_path / "notes.txt").touch()
    status, _, (line,) = run(*arguments.split())
    assert (status, advice in line) == (2, True)


@pytest.mark.parametrize("arguments", ["Hello", "Doctor Lee is here", "server is down", "--text docter"])
def test_other_words_are_spoken(run, arguments):
    assert run(*arguments.split(), "--dry-run")[1].decode().strip() == arguments.removeprefix("--text ")


def test_listing_speakers_and_the_version(run, no_model_may_load, capsysbinary):
    status, out, err = run("--list-speakers")
    assert (status, err, len(out.split())) == (0, [], 9)
    assert {b"Sohee", b"Uncle_Fu"} < set(out.split())
    with pytest.raises(SystemExit):
        run("--version")
    assert capsysbinary.readouterr().out.split() == [b"fast-tts", __version__.encode()]


def test_with_no_output_device_a_new_file_is_written_and_named(run, no_speakers, tmp_path):
    (tmp_path / "speech.wav").write_bytes(b"precious")
    status, _, (warning, summary) = run("Hello", *SHORT)
    assert (status, "speech-2.wav" in warning, "speech-2.wav" in summary) == (0, True, True)
    assert (tmp_path / "speech.wav").read_bytes() == b"precious"
    assert soundfile.info("speech-2.wav").frames == 4 * FRAME
    status, _, (warning, _) = run("Hello", "--play", "--output", "asked.wav", *SHORT)
    assert (status, soundfile.info("asked.wav").frames) == (0, 4 * FRAME)


def test_it_plays_unless_a_file_is_asked_for(run, speakers, tts):
    expected = tts.synthesize("Hello", seed=1, max_new_tokens=5).audio
    for flags, plays in [((), True), (("-o", "a.wav"), False), (("-o", "b.wav", "--play"), True)]:
        with speakers.recording() as heard:
            status, _, err = run("Hello", "--min-start-sec", "1", *flags, *SHORT)
        assert (status, len(err)) == (0, 1)  # No menu in a pipe, though there are two outputs.
        assert np.array_equal(sound_of(heard()), expected if plays else [])
    assert soundfile.info("b.wav").frames == len(expected)


def test_the_menu_of_outputs(run, speakers):
    (studio,) = (output.number for output in list_outputs() if "studio" in output.name)
    assert b"studio" in run("--list-devices")[1]
    for typed, sink in [("\n", "mono"), (f"99\n{studio}\n", "stereo")]:
        with speakers.recording(sink) as heard:
            status, out, err = run("Hello", *SHORT, stdin=typed.encode(), terminal=True)
        assert (status, out, heard().any()) == (0, b"", True)
        assert "".join(err).count("Enter for the default") == typed.count("\n")
