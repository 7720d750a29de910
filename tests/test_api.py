"""The public surface: its types, its docstrings, and what it says about a near miss."""

import base64
import inspect
import io
import json
import shutil
from pathlib import Path

import pytest
import soundfile

import fast_tts
from fast_tts import FastTTS, InputError, ModelError
from fast_tts._patch.methods import METHODS
from fast_tts.cli import main
from fast_tts.options import SaveOptions, declared
from tests.support.demo import assert_says
from tests.support.server import serving
from tests.support.speech import joined, snr_db


def test_every_option_is_a_flag_and_is_in_the_manual(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    flags, manual = (
        capsys.readouterr().out,
        (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8"),
    )
    for name in declared(SaveOptions):
        assert f"--{name.replace('_', '-').removesuffix('s')}" in flags
        assert f"`{name}`" in manual


def test_a_notebook_shows_a_result_as_a_player(demo, tmp_path):
    result = demo.synthesize("Hello")
    wav = base64.b64decode(result._repr_html_().partition("base64,")[2].partition('"')[0])
    assert snr_db(result.audio, soundfile.read(io.BytesIO(wav))[0]) > 50
    assert demo.save("Hello", tmp_path / "a.wav")._repr_html_() is None


def test_a_lazy_instance_loads_only_for_a_call_that_passes_its_checks(checkpoint, tmp_path):
    with FastTTS(checkpoint(), "cpu", lazy=True) as tts:
        with pytest.raises(InputError, match="unknown speaker"):
            tts.save("Hello", tmp_path / "a.wav", speaker="Nobody")
        assert (tts.preview("Use **SQL**.", lexicon={"SQL": "sequel"}), tts.load_sec) == (
            ["Use sequel."],
            None,
        )
        assert tts.synthesize("Hello", max_new_tokens=2).duration == 0.08
        assert tts.runs_on.startswith("cpu, ")


def test_everything_public_has_a_docstring_that_names_its_arguments():
    for thing in (*(getattr(fast_tts, name) for name in fast_tts.__all__), *METHODS):
        is_error = inspect.isclass(thing) and issubclass(thing, Exception)
        assert is_error or "Example:" in thing.__doc__, thing
        for name, member in vars(thing).items() if inspect.isclass(thing) else ():
            if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                arguments = inspect.signature(member).parameters if inspect.isfunction(member) else ()
                assert [each for each in arguments if each != "self" and each not in member.__doc__] == []


def test_a_chunk_says_what_it_is(demo):
    chunks = list(demo.stream("Yes [pause 0.1s] no"))
    summary = [(chunk.is_pause, chunk.finish_reason) for chunk in chunks if chunk.is_final or chunk.is_pause]
    assert summary == [(False, "stop"), (True, None), (False, "stop")]
    assert (chunks[0].is_final, chunks[0].finish_reason, demo.count_tokens("hello world")) == (False, None, 2)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("speeker", "did you mean speaker"),
        ("Temperature", "did you mean temperature"),
        ("zzz", "are cast, chunk_size, "),
    ],
)
def test_a_misspelt_option_gets_the_nearest_name(demo, name, advice):
    with pytest.raises(InputError, match=f"unknown option '{name}'.*{advice}"):
        demo.stream("Hello", **{name: 1})


def test_a_misspelt_or_repeated_flag(capsys):
    assert main(["Hello", "--speeker", "Ryan"]) == 2
    assert capsys.readouterr().err.endswith("did you mean --speaker?\n")
    assert main(["One two.", "Three", "--max-chars", "5", "--max-chars=50", "--dry-run"]) == 0
    assert capsys.readouterr() == (
        "One two. Three\n",
        "fast-tts: warning: --max-chars was given more than once; using the last value\n",
    )


def test_generate_and_play_takes_qwen3_tts_streamings_positions(demo, no_speakers, tmp_path):
    chunks = []
    demo.generate_and_play("Hello", "English", tmp_path / "out.wav", 2, 0.15, on_chunk=chunks.append)
    assert max(chunk.timing["chunk_steps"] for chunk in chunks) == 2
    assert soundfile.info(tmp_path / "out.wav").frames == sum(len(chunk.audio) for chunk in chunks)


@pytest.mark.parametrize(
    ("pieces", "are_whole"),
    [
        (["First line", "Second line"], True),
        (("first line", "second line"), True),
        (["Yes.", "no."], True),
        (["Hello", "World"], True),
        (["你好。", "再见。"], True),
        (["Hel", "lo wor", "ld."], False),
        (["First line. ", "Second line."], False),
        (["Hello", ",", " world", None], False),
        (["你好", "。", "再见"], False),
        (["It costs 3.", "50"], False),
        (["One text"], False),
        (["Good morn", "ing to you"], False),
        (["你好 世界", "很好 Hello"], False),
    ],
)
def test_a_list_of_whole_texts_is_told_from_a_list_of_pieces(tts, pieces, are_whole):
    expected = ("\n\n" if are_whole else "").join(filter(None, pieces))
    spoken = [chunk.segment for chunk in tts.stream(pieces, max_new_tokens=2) if chunk.is_final]
    assert spoken == tts.preview(expected)


def test_an_iterator_is_always_joined(demo):
    assert_says(demo.synthesize(iter(["good mor", "ning world"])).audio, "good morning world")


@pytest.fixture(scope="module")
def fine_tune(checkpoint, tmp_path_factory):
    """Ryan's voice, as the only speaker and under another name."""
    folder = shutil.copytree(checkpoint(), tmp_path_factory.mktemp("tuned") / "model")
    config = json.loads((folder / "config.json").read_text())
    config["talker_config"] |= {"spk_id": {"Anna McKay": 3061}, "spk_is_dialect": {"Anna McKay": False}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_fine_tunes_only_speaker_is_the_default_in_any_spelling(fine_tune, tts, saved_voices, capsys):
    options = {"seed": 1, "max_new_tokens": 4}
    expected = tts.synthesize("Hello.", speaker="Ryan", **options).audio
    fast_tts.Voice(checkpoint="design", description="A deep voice.").save(fine_tune / "me.safetensors")
    assert main(["voices", "add", "me", "--voice", str(fine_tune / "me.safetensors")]) == 0
    with serving(fine_tune, max_streams=1) as server:
        tuned = server.service.tts
        for speaker in (None, "anna mckay", "ANNA_MCKAY"):
            assert snr_db(expected, tuned.synthesize("Hello.", speaker=speaker, **options).audio) > 80
        assert (
            snr_db(expected, joined(tuned.session.model.generate_custom_voice_streaming("Hello.", **options)))
            > 80
        )
        with pytest.raises(InputError, match=r"unknown speaker 'Sohee'; choose from Anna McKay$"):
            tuned.stream("Hello", speaker="Sohee")
        voices = [voice["id"] for voice in server.http.get("/v1/audio/voices").json()["voices"]]
        assert (voices[0], "me" in voices, "sohee" in voices) == ("Anna McKay", False, False)
        assert {server.post(voice=voice, max_new_tokens=2).status_code for voice in voices} == {200}
    capsys.readouterr()
    assert (main(["--list-speakers", "--model", str(fine_tune)]), capsys.readouterr().out) == (
        0,
        "Anna McKay\n",
    )


def test_a_lora_adapters_folder_says_to_merge_it(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(ModelError, match=r"LoRA adapter.*merge it"):
        FastTTS(tmp_path)
