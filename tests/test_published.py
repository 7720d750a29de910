"""The doctor's checks on a published checkpoint: set MODEL_PATH to its folder or its name.

The same logic runs on the demo voice and on synthetic checkpoints, so that it is known to work.
"""

import os
from statistics import mean

import pytest

from fast_tts import FastTTS
from fast_tts.demo import REFERENCE_CLIP, REFERENCE_TEXT
from fast_tts.doctor.model_checks import ModelChecks
from tests.support.hub import online

PUBLISHED = os.environ.get("MODEL_PATH")
SENTENCES = [
    ("en", "The library opens early, and stays open until the evening."),
    ("en", "Could you tell me which road leads back to the station?"),
    ("de", "Am Wochenende fahren wir mit den Kindern an das Meer."),
    ("fr", "Nous avons marché longtemps avant de trouver la maison."),
    ("es", "Mi hermana trabaja en una escuela cerca del centro."),
    ("it", "Domani mattina andiamo al mercato a comprare la frutta."),
    ("pt", "A cidade fica muito bonita quando chega a primavera."),
    ("ru", "Сегодня вечером мы будем читать новую книгу."),
    ("zh", "我今天下午想和朋友去山上看日落。"),
    ("ja", "明日の朝、駅の前で友達に会います。"),
]
VOICES = {
    "custom_voice": [{"speaker": "Sohee"}, {"speaker": "Ryan"}],
    "base": [{"ref_audio": REFERENCE_CLIP, "ref_text": REFERENCE_TEXT}, {"ref_audio": REFERENCE_CLIP}],
    "voice_design": [{"instruct": "A calm, deep male voice."}, {"instruct": "A bright, young female voice."}],
}


def run_checks(tts, sentences):
    """Asserts every check but the words, in each of the checkpoint's voices by turns. Returns the mean WER.

    The words count only in the mean, because so small a Whisper stumbles in some languages.
    """
    voices, rates = VOICES[tts.info.kind], []
    for number, (language, text) in enumerate(sentences):
        model_checks = ModelChecks(tts, text, language=language, **voices[number % len(voices)])
        findings = dict(model_checks.findings(with_whisper=True))
        rates.append(min(1, findings.pop("words").values["word_error_rate"]))
        assert not {name: finding for name, finding in findings.items() if finding.status == "fail"}, text
        assert findings["segments"].status == "ok", text
    return mean(rates)


@pytest.mark.skipif(not PUBLISHED, reason="needs the published weights: set MODEL_PATH")
@pytest.mark.timeout(3600)
def test_a_published_checkpoint(hear):
    with online(), FastTTS(PUBLISHED) as tts:
        assert run_checks(tts, SENTENCES) <= 0.25


@pytest.mark.slow
def test_the_demo_voice_and_its_twin_pass(hear, demo, base_twin):
    sentences = [("en", "Good evening, world."), ("en", "Seven, five, nine.")]
    assert run_checks(demo, sentences[:1]) == run_checks(FastTTS(base_twin, "cpu"), sentences) == 0


@pytest.mark.parametrize(("kind", "first"), [("custom_voice", 8), ("base", 6), ("voice_design", 2)])
def test_synthetic_checkpoints_pass_all_but_the_words(hear, checkpoint, kind, first):
    assert run_checks(FastTTS(checkpoint(kind, stops=True), "cpu"), SENTENCES[first : first + 2]) > 0.5
