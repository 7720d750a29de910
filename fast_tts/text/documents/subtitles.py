"""SubRip and WebVTT files. Their lines are joined into paragraphs, and also kept as cues with times."""

import html

import regex

from fast_tts.text.documents.model import SOUNDS, Block, Document, blocks_of_prose
from fast_tts.text.documents.plain import read_plain
from fast_tts.text.items import TAG, CueTime

_TIME = r"(?:(\d{1,3}):)?(\d\d?):(\d\d?(?:[.,]\d{1,3})?)"
# With the cue's number, which may have no blank line before it.
_CUE_START = regex.compile(rf"(?m)^(?:[^\S\n]*+\d++[^\S\n]*+\n)?[^\S\n]*+{_TIME} *--> *{_TIME}.*")
_BLANK_LINE = regex.compile(r"\n\n")
_STYLE = regex.compile(
    r"(?i)<rt>[^<]*|</?(?:[biuvc]|font|lang|ruby|rt)(?:[ .][^<>]{0,200})?>|<[\d:.]+>|\{\\[^{}]{0,200}\}"
)
_MARKS = regex.compile(r"\A[♪♫ ]*[-–] ?(?!\d)|(?<![\w>])>{2,3}|[♪♫]|\[[♪♫ ]*\]")
# A sound is in brackets. Parentheses may hold speech, so they must fill a line, or come before its sentence.
_SOUND = regex.compile(
    rf"(?m){TAG.pattern}(*SKIP)(*FAIL)"
    r"|[\[［【](?=[^\[\]]{0,9}\p{L}{2})[^\[\]［］【】]{1,100}[\]］】]"
    r"|(?<=^[-–> ]{0,4})(?:(?:[(（][^()（）.,!?。！？]{1,40}[)）] *){1,3}(?=$|\p{Lu})"
    r"|\(\p{Lu}[\p{Lu} ,'-]{2,60}\))"
)
_PARAGRAPH_GAP_SEC = 2


def read_subtitles(text: str, raw: bool = False) -> Document:
    cues = list(_CUE_START.finditer(text))
    if not cues:
        return read_plain(text, raw)
    is_vtt = text.lstrip().startswith("WEBVTT")
    repeats_lines = is_vtt and "><c>" in text  # Automatic captions scroll, so each line is in several cues.
    blocks, lines, last_line, last_end = [], list[str](), "", 0.0
    timed: list[tuple[CueTime, str]] = []
    sounds: list[str] = []
    for cue, end in zip(cues, [*(cue.start() for cue in cues[1:]), len(text)], strict=True):
        numbers = [float((number or "0").replace(",", ".")) for number in cue.groups()]
        start_sec, end_sec = (3600 * h + 60 * m + s for h, m, s in (numbers[:3], numbers[3:]))
        has_gap = int(start_sec) - int(last_end) >= _PARAGRAPH_GAP_SEC
        if lines and has_gap and Block(lines[-1]).ends_sentence:
            blocks += blocks_of_prose("\n".join(lines), raw)
            lines = []
        body, last_end = text[cue.end() : end], end_sec
        if is_vtt:  # What follows a blank line is a comment, or the next cue's name.
            body = _BLANK_LINE.split(body, 1)[0]
        body = html.unescape(_STYLE.sub("", body))
        sounds += [sound[0] for sound in _SOUND.finditer(body)]
        earlier = len(lines)
        for written in _SOUND.sub("", body).split("\n"):
            line = _MARKS.sub(" ", written.strip()).strip()
            if line and not (repeats_lines and line == last_line):
                lines.append(last_line := line)
        timed.append((CueTime(start_sec, end_sec, len(timed)), "\n".join(lines[earlier:])))
    left_out = [Block(" ".join(" ".join(sounds).split()), left_out=SOUNDS)] * bool(sounds)
    return Document(blocks + blocks_of_prose("\n".join(lines), raw) + left_out, text, cues=timed)
