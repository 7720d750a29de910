"""The sample that fixes a described voice's speaker: about seven seconds of speech.

Every segment continues it, and freezing makes a clone of it.
"""

from collections.abc import Container
from typing import NamedTuple

from fast_tts.text.identification import identify_language
from fast_tts.text.languages import AUTO, language_name

Codes = list[list[int]]  # [frames, groups]

_ENGLISH = (
    "The morning was bright and calm. Would you like to walk with me to the old bridge? It is not very far."
)
_SAMPLES = {
    "chinese": "早晨的天气晴朗又安静。你愿意和我一起走到那座老桥吗？路并不远。",
    "french": (
        "La matinée était claire et calme. "
        "Voulez-vous marcher avec moi jusqu'au vieux pont ? Ce n'est pas loin."
    ),
    "german": (
        "Der Morgen war hell und ruhig. Möchtest du mit mir zur alten Brücke gehen? Es ist nicht sehr weit."
    ),
    "italian": (
        "La mattina era limpida e tranquilla. Vuoi camminare con me fino al vecchio ponte? Non è lontano."
    ),
    "japanese": "明るくて静かな朝でした。古い橋まで一緒に歩きませんか？そんなに遠くありません。",
    "korean": "밝고 고요한 아침이었습니다. 오래된 다리까지 저와 함께 걸으실래요? 그리 멀지 않습니다.",
    "portuguese": (
        "A manhã estava clara e calma. Quer caminhar comigo até a ponte antiga? Não fica muito longe."
    ),
    "russian": "Утро было ясным и тихим. Хотите пройтись со мной до старого моста? Это совсем недалеко.",
    "spanish": (
        "La mañana era clara y tranquila. ¿Quieres caminar conmigo hasta el puente viejo? No queda lejos."
    ),
}


class Sample(NamedTuple):
    """Chooses one of a description's speakers. It does not depend on the text that is spoken."""

    seed: int
    language: str  # As the caller gave it.

    def script(self, description: str, known: Container[str]) -> tuple[str, str]:
        """Return the text and its language: the one that was given, or the description's, or English."""
        language = self.language
        if language == AUTO:
            language = language_name(identify_language(description))
            language = language if language in _SAMPLES else "english"
        return _SAMPLES.get(language, _ENGLISH), language if language in known else AUTO
