"""A description is one speaker."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fast_tts import FastTTS, InputError, read_document
from fast_tts._patch import designed
from fast_tts._patch.runtime.runner import Runner
from fast_tts.jobs import migrations
from tests.support.scripted import UTTERANCE_FRAMES, make_inventor, speakers_of
from tests.support.server import serving
from tests.support.speech import FRAME, GREEDY, TEXT, eventually, one_pass, qwen_tts_codes, snr_db

DEEP = {"instruct": "A deep voice.", "max_new_tokens": 3}
LONG = f"{TEXT}\n\n" * 6


@pytest.fixture
def given_sample():
    """Here the model makes its own."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_inventor(tmp_path_factory.mktemp("inventor"))


@pytest.fixture(scope="module")
def inventor(folder):
    with FastTTS(folder, "cpu", quantize=None) as tts:
        yield tts


@pytest.fixture
def heard(inventor, made_codes):
    """Returns the speakers since its last call."""

    def speakers():
        eventually(lambda: not inventor.session.busy_slots)
        return speakers_of(made_codes)

    return speakers


def forget_samples(tts):
    tts.session._shared.samples = designed.SampleCache()


def test_the_checkpoint_alone_changes_its_speaker(inventor, heard):
    for seed in range(6):
        list(
            inventor.session.model.generate_voice_design_streaming(TEXT, "Deep.", seed=seed, max_new_tokens=3)
        )
    assert len(heard()) > 2


def test_one_speaker_through_texts_batches_and_later_requests(inventor, heard, tmp_path, caplog):
    inventor.synthesize(LONG, **DEEP)
    list(inventor.stream(["One two", " three.\n\n", "Four five six."], word_by_word=True, **DEEP))
    inventor.synthesize("明るくて静かな朝でした。古い橋まで一緒に歩きませんか？", temperature=2, **DEEP)
    inventor.synthesize(TEXT, voice=inventor.design_voice("A deep voice."), instruct="Sad.", max_new_tokens=3)
    list(inventor.synthesize_batch([TEXT, {"text": TEXT, "language": "en"}], **DEEP))
    rows = [{"text": TEXT, "language": language} for language in ("de", "fr", "ru")]
    inventor.save_batch(rows, tmp_path / "rows", **DEEP)
    assert (len(heard()), caplog.messages) == (1, [])


def test_the_seed_chooses_the_speaker_whatever_was_spoken_before(inventor, heard):
    first, speakers = {}, []
    for seed in (1, 2, 3):
        first[seed] = inventor.synthesize(f"{TEXT}\n\n" * 2, seed=seed, **DEEP).audio
        speakers += heard()
    assert len(speakers) == 3
    assert len(set(speakers)) > 1
    forget_samples(inventor)
    assert snr_db(first[3], inventor.synthesize(f"{TEXT}\n\n" * 2, seed=3, **DEEP).audio) > 80
    assert heard() == {speakers[2]}
    frozen = inventor.design_voice("A deep voice.", freeze=True, seed=3)
    assert (heard(), len(frozen.clip[0])) == ({speakers[2]}, UTTERANCE_FRAMES * FRAME)


def test_requests_at_the_same_time_share_one_sample(inventor, made_codes):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: inventor.synthesize(TEXT, seed=77, **DEEP), range(3)))
    eventually(lambda: len(made_codes) >= 5)
    assert sorted(map(len, made_codes)) == [
        2,
        2,
        2,
        UTTERANCE_FRAMES,
        UTTERANCE_FRAMES,
    ]  # With the sample's check.


@pytest.mark.parametrize("output", ["a.wav", "chapters/", "rows/"])
def test_a_job_keeps_its_sample_for_a_machine_that_would_make_another(
    inventor, heard, tmp_path, monkeypatch, output
):
    def run(text):
        if output == "rows/":
            return inventor.save_batch([text], output, **DEEP)
        Path("a.md").write_text(f"# One\n\n{text}\n\n# Two\n\n{TEXT}")
        return inventor.save(
            read_document("a.md"), output, resume=True, keep_resume=output == "a.wav", **DEEP
        )

    monkeypatch.chdir(tmp_path)
    run("It begins.")
    speakers = heard()
    forget_samples(inventor)
    monkeypatch.setattr(designed, "_generate", lambda *_: pytest.fail("the sample was made again"))
    run("It has been edited.")
    assert heard() == speakers


def test_a_job_of_the_first_release_goes_on_without_a_sample(inventor, heard, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "batch-1", tmp_path / "out")
    assert migrations.edition_of((), tmp_path / "out" / "manifest.jsonl") == 1
    inventor.save_batch([LONG], tmp_path / "out", seed=0, **DEEP)
    assert len(heard()) > 2


def test_a_damaged_record_of_the_voices_is_named(inventor, tmp_path):
    (tmp_path / ".voices.json").write_text('{"samples": {"a": [[1], [2, 3]]}}')
    with pytest.raises(InputError, match=r"\.voices\.json"):
        inventor.save_batch([TEXT], tmp_path, **DEEP)


def test_the_prompt_is_a_clones_without_the_embedding_and_the_sample_is_not_heard(
    designing, shared_model, made_codes, monkeypatch
):
    sample = torch.randint(2048, (30, 16), generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(designed, "_generate", lambda *_: sample.tolist())
    prompts, admit = [], Runner.admit
    monkeypatch.setattr(Runner, "admit", lambda r, slot, q: prompts.append(q.prompt) or admit(r, slot, q))
    model, options = shared_model("voice_design", "tiny-wide"), {**GREEDY, "max_new_tokens": 9}
    audio = designing.synthesize(TEXT, instruct="A new voice.", language="en", **options).audio

    def ids(text):
        return model._tokenize_texts([text])

    def as_qwen_tts(**_):
        # qwen-tts leaves a clone's embedding out if that is None.
        clone = {"ref_code": [sample], "x_vector_only_mode": [False], "icl_mode": [True]}
        monkeypatch.setattr(model.model, "generate_speaker_prompt", lambda _: [None])
        model.model.generate(
            input_ids=ids(model._build_assistant_text(TEXT)),
            instruct_ids=ids(model._build_instruct_text("A new voice.")),
            ref_ids=ids(model._build_ref_text(prompts[0].reference.transcript)),
            voice_clone_prompt=clone,
            languages=["english"],
            non_streaming_mode=True,
            **model._merge_generate_kwargs(**options),
        )

    lengths = []
    hook = model.model.talker.model.register_forward_pre_hook(
        lambda _, __, inputs: lengths.append(inputs["inputs_embeds"].shape[1]), with_kwargs=True
    )
    with hook:
        expected = qwen_tts_codes(SimpleNamespace(model=model.model, speak=as_qwen_tts), "speak")
    eventually(lambda: made_codes)
    assert lengths[0] == len(prompts[0])
    assert torch.equal(made_codes[0], expected)
    assert snr_db(one_pass(model, expected, sample), audio) > 80


def test_a_sample_that_does_not_end_is_not_used(designing, made_codes, monkeypatch, caplog):
    monkeypatch.setattr(designed, "_SLOWEST", 0.1)
    monkeypatch.setattr(designed, "_FASTEST", 0.01)
    for _ in range(2):
        assert designing.synthesize(TEXT, instruct="Endless.", max_new_tokens=3).duration == 0.16
    eventually(lambda: len(made_codes) == 3 + 2)
    assert not np.array_equal(*made_codes[:2])
    assert caplog.text.count("its speaker may change") == 1


def test_a_sample_that_the_model_cannot_continue_is_not_used(inventor, monkeypatch, caplog):
    prompts, admit = [], Runner.admit
    monkeypatch.setattr(Runner, "admit", lambda r, slot, q: prompts.append(q.prompt) or admit(r, slot, q))
    monkeypatch.setattr(designed, "_ATTEMPTS", 1)
    # The check's sentence is then "T", and the model says far too much for that.
    monkeypatch.setattr(designed, "_AFTER_A_SENTENCE", re.compile("h"))
    inventor.synthesize(TEXT, seed=78, **DEEP)
    assert [prompt.reference is not None for prompt in prompts] == [False, True, False]
    assert "its speaker may change" in caplog.text


def test_a_server_keeps_the_speaker_for_every_kind_of_client(folder, inventor, heard, made_codes):
    with serving(folder, max_streams=2) as server, FastTTS.connect(server.url) as client:

        def served():
            server.wait_until_idle()
            return speakers_of(made_codes)

        served()
        for text in (TEXT, LONG):
            server.post(
                input=text, instructions="A deep voice.", seed=None, max_new_tokens=3
            ).raise_for_status()
        client.synthesize(LONG, voice=client.design_voice("A deep voice."), max_new_tokens=3)
        assert len(served()) == 1
        for seed in (1, 2):
            inventor.synthesize(TEXT, seed=seed, **DEEP)
            expected = heard()
            client.synthesize(LONG, seed=seed, **DEEP)
            assert served() == expected
