"""Reads what earlier releases have stored: resume files of versions 1 and 2, and manifests of version 1."""

import hashlib
import json
import logging
import sqlite3
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import soundfile

from fast_tts._system.writing import signals_held
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.clips import load_clip
from fast_tts.checkpoint import CUSTOM_VOICE, VOICE_DESIGN, example_of
from fast_tts.errors import InputError, OutputError
from fast_tts.jobs.fingerprint import Sound
from fast_tts.pipeline.request import EDITION, SynthesisRequest
from fast_tts.text.documents.model import NAVIGATION_PAGE, NON_LINEAR, Document
from fast_tts.text.words import written_words
from fast_tts.voices.voice import Voice, fingerprint_of

logger = logging.getLogger(__name__)

_MOST_SKIPPED = 100  # Old words, in one search for the next match.
_MOST_UNKNOWN = 0.005  # The share of the old words that the file may lack, because markup split them.


def migrate_store(database: sqlite3.Connection, path: Path) -> None:
    """Bring a resume file to the latest version, inside the caller's transaction. A new one has 0."""
    steps = (_to_version_1, _to_version_2, _to_version_3)
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(steps):
        raise InputError(f"{path} was written by a newer fast_tts; upgrade to resume it")
    if not version and database.execute("SELECT * FROM sqlite_master").fetchone():
        raise OutputError(f"cannot use {path}: it is another program's database")
    for step in steps[version:]:
        step(database)
        database.execute(f"PRAGMA user_version = {len(steps)}")


def _to_version_1(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL)")
    database.execute(
        "CREATE TABLE segments (number INTEGER PRIMARY KEY, text TEXT NOT NULL, "
        "pause_samples INTEGER NOT NULL, finish_reason TEXT NOT NULL, guards TEXT NOT NULL, "
        "flac BLOB NOT NULL)"
    )


def _to_version_2(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE sources (number INTEGER PRIMARY KEY, spoken, voice, attempt, is_doubtful)")
    database.execute("CREATE TABLE timeline (start INTEGER, end INTEGER, chapter INTEGER, number INTEGER)")


def _to_version_3(database: sqlite3.Connection) -> None:
    """The settings of the whole run become each segment's sound, and the options to remember."""
    old = {name: json.loads(text) for name, text in database.execute("SELECT name, json FROM settings")}
    rows = database.execute(
        "SELECT number, spoken, voice, attempt, is_doubtful, min(start) FROM segments "
        "LEFT JOIN sources USING (number) LEFT JOIN timeline USING (number) "
        "GROUP BY number ORDER BY min(start) IS NULL, min(start), number"
    ).fetchall()
    database.execute("DROP TABLE sources")
    database.execute(
        "CREATE TABLE sources (number INTEGER PRIMARY KEY, spoken TEXT, sound TEXT NOT NULL, "
        "attempt INTEGER NOT NULL, is_doubtful INTEGER, is_rejected INTEGER NOT NULL, position INTEGER)"
    )
    database.execute("CREATE TABLE word_times (number INTEGER PRIMARY KEY, json TEXT NOT NULL)")
    database.execute("ALTER TABLE timeline ADD run INTEGER NOT NULL DEFAULT 1")
    database.execute("DELETE FROM settings WHERE name NOT IN ('max_chars', 'is_kept')")
    if not old:
        return
    names = {"voice": "voice", "instruction": "instruct", "language": "language", "speed": "speed"}
    shared = {new: old[name] for name, new in names.items() if name in old}
    kind, _, size = old.get("model", "").partition(" ")
    for index, (number, spoken, voice, attempt, is_doubtful, start) in enumerate(rows):
        sound = json.dumps(shared | ({"size": size} if size else {}) | ({"voice": voice} if voice else {}))
        position = None if start is None and old.get("is_kept") else index
        row = number, spoken, sound, attempt or 0, is_doubtful, False, position
        database.execute("INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    options = {name: value for name, value in shared.items() if name != "voice" and value is not None}
    options |= {"max_chars": old["max_chars"]} if "max_chars" in old else {}
    options |= {"model": example_of(kind).replace("0.6B", "1.7B")} if size == "1b7" else {}
    if voice := old.get("voice"):
        if voice.startswith("clip "):
            options["voice"] = {"clone": {"voice": voice}}
        elif kind == CUSTOM_VOICE:
            options["speaker"] = voice
        elif kind == VOICE_DESIGN:
            options["voice"] = {"description": voice}
    settings = {"options": options if rows else {}, "keeps": bool(old.get("is_kept"))}
    database.executemany(
        "INSERT INTO settings VALUES (?, ?)", [(k, json.dumps(v)) for k, v in settings.items()]
    )


def edition_of(sounds: Iterable[Sound], manifest: Path | None = None) -> int:
    """Return the edition that a job began with, from its stored segments and its manifest.

    The first had no joins, no levels, no identified language and no sample of a described voice.
    """
    editions = [sound.get("edition", 1) for sound in sounds]
    with suppress(OSError):
        for line in manifest.read_bytes().splitlines() if manifest else ():
            with suppress(ValueError, AttributeError, TypeError):  # A kill may have cut the last line.
                if "settings" in (entry := json.loads(line)):
                    editions.append(entry.get("sound", {}).get("edition", 1))
    return 1 if 1 in editions else EDITION


def with_todays_voice(stored: Sound, voice: Voice | str, wanted: Sound) -> Sound:
    """Return a stored sound with today's name for its voice, if an earlier release gave that another name.

    A server's voice was known only by its name. The first release decoded clips with libsndfile, whose
    samples of an mp3 or ogg file differ slightly.
    """
    if "model" in stored or stored.get("voice") == wanted["voice"]:
        return stored
    earlier = voice if isinstance(voice, str) else _as_first_decoded(voice)
    return stored | {"voice": wanted["voice"]} if earlier and stored.get("voice") == earlier else stored


@lru_cache(8)
def _as_first_decoded(voice: Voice) -> str | None:
    with suppress(OSError, soundfile.SoundFileError, ValueError), signals_held():
        if voice._source:
            clip = load_clip(soundfile.read(voice._source, dtype="float32"))
            return fingerprint_of(Voice(checkpoint="", clip=clip))["voice"]
    return None


def first_row_hash(request: SynthesisRequest, size: str, loudness: float | None) -> str:
    """Return the `settings` that a manifest of version 1 has for a row."""
    heard = [
        (
            request.lexicon.apply(getattr(item, "text", "")),
            getattr(item, "voice", None),
            getattr(item, "seconds", 0),
        )
        for item in iter(request.segmenter(request.rules).take, None)
    ]
    options = request.options
    settings = (
        size,
        fingerprint_of(request.voice)["voice"],
        options["instruct"],
        request.language,
        request.speed,
    )
    limits = options["seed"], options["max_new_tokens"], loudness
    return hashlib.sha256(ascii((heard, settings, limits)).encode()).hexdigest()[:16]


def first_row_sound(entry: Mapping[str, Any]) -> Sound:
    """Return what is known of a row of version 1 without its hash."""
    return {"verify": "doubtful" in entry, "sample_rate": SAMPLE_RATE}


def spoken_words(old_texts: list[str], document: Document) -> list[list[str]] | None:
    """For each old text, return today's spoken words that it covers. None if it has been edited there.

    The first release chose other words to speak, such as menus, licences and note marks. Its words are
    matched in order against all of today's blocks, those that are left out too.
    """
    blocks = [block for block in document.blocks if block.left_out not in (NAVIGATION_PAGE, NON_LINEAR)]
    old, new, is_spoken = written_words(" ".join(old_texts)), list[str](), list[bool]()
    for block in blocks:
        new += (words := block.words)
        is_spoken += [not block.left_out] * len(words)
    matcher = _Matcher(old, new, is_spoken)
    known = {*written_words(unicodedata.normalize("NFC", document.source)), *new}
    at_old = at_new = unknown = missed = 0
    old_ends, new_ends = list(accumulate(len(written_words(text)) for text in old_texts)), list[int]()
    while at_old < len(old):
        next_old, next_new = matcher.next_match(at_old, at_new)
        skipped = old[at_old:next_old]
        passed = [new[at] for at in range(at_new, next_new) if is_spoken[at]]
        nearby = new[at_new : next_new + 1]
        for word in skipped:  # A note's mark was joined to its word, and list items were numbered.
            unknown += word.isalpha() and word not in known and not any(map(word.startswith, nearby))
        if unknown > _MOST_UNKNOWN * len(old):
            return None
        missed += sum(word not in "".join(skipped) for word in Counter(passed).elements())
        is_match = next_old < len(old) and next_new < len(new) and old[next_old] == new[next_new]
        new_ends += [at_new] * (bisect_right(old_ends, next_old) - len(new_ends))
        at_old, at_new = next_old + is_match, next_new + is_match
        if not is_match:  # Today's words that an old word was made of have been spoken too.
            rest = "".join(skipped)
            while at_new < len(new) and rest and rest.startswith(new[at_new]):
                rest, at_new = rest.removeprefix(new[at_new]), at_new + 1
        new_ends += [at_new] * (bisect_right(old_ends, at_old) - len(new_ends))
    if missed > len(old):
        return None
    if missed:
        logger.warning("the audio that was made before lacks %d words that are now read", missed)
    new_ends[-1:] = [at_new]
    return [[new[at] for at in range(*span) if is_spoken[at]] for span in pairwise([0, *new_ends])]


class _Matcher:
    """Looks for the nearest place where two lists of words agree again."""

    def __init__(self, old: list[str], new: list[str], is_spoken: list[bool]) -> None:
        self._old, self._new = old, new
        self._spoken_before = [0, *accumulate(is_spoken)]
        self._places: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for at in range(len(new) - 2):
            self._places[tuple(new[at : at + 3])].append(at)

    def next_match(self, at_old: int, at_new: int) -> tuple[int, int]:
        """If there is none nearby, one old word is skipped."""
        old, new, spoken_before = self._old, self._new, self._spoken_before
        if old[at_old : at_old + 1] == new[at_new : at_new + 1]:
            return at_old, at_new
        next_spoken = bisect_left(spoken_before, spoken_before[at_new] + 1) - 1
        best, lowest_cost = (at_old + 1, at_new), float("inf")
        for start in range(at_old, min(len(old), at_old + _MOST_SKIPPED)):
            if start - at_old >= lowest_cost:
                break
            places = self._places.get(tuple(old[start : start + 3]), [])
            first = bisect_left(places, at_new)
            near = [*range(next_spoken, next_spoken + 3), *range(at_new, at_new + 3)]
            for place in (place for place in (*near, *places[first : first + 3]) if place < len(new)):
                gap = spoken_before[place] - spoken_before[at_new]
                cost = start - at_old + gap
                # The further away a match is, the more words must agree.
                length = 1 if cost <= 3 and place in near else 3 if gap <= 30 else 8
                words = old[start : start + length]
                if (
                    cost < lowest_cost
                    and words == new[place : place + len(words)]
                    and (len(words) == length or gap <= 3)
                ):
                    best, lowest_cost = (start, place), cost
        return best
