"""SubRip and WebVTT files, without their numbers and times."""

import html

import regex

from fast_tts.text.documents.model import Block, Document, blocks_of_prose
from fast_tts.text.documents.plain import read_plain

_TIME = r"(?:(\d{1,3}):)?(\d\d?):(\d\d?)(?:[.,]\d{1,3})?"
# With the cue's number, which may have no blank line before it.
_CUE_START = regex.compile(rf"(?m)^(?:[^\S\n]*+\d++[^\S\n]*+\n)?[^\S\n]*+{_TIME} *--> *{_TIME}.*")
_BLANK_LINE = regex.compile(r"\n\n")
_STYLE = regex.compile(
    r"(?i)<rt>[^<]*|</?(?:[biuvc]|font|lang|ruby|rt)(?:[ .][^<>]{0,200})?>|<[\d:.]+>|\{\\[^{}]{0,200}\}"
)
_SPEAKER_DASH = regex.compile(r"\A[-–] ?(?!\d)")
_PARAGRAPH_GAP_SEC = 2


def read_subtitles(text: str, raw: bool = False) -> Document:
    cues = list(_CUE_START.finditer(text))
    if not cues:
        return read_plain(text, raw)
    is_vtt = text.lstrip().startswith("WEBVTT")
    repeats_lines = is_vtt and "><c>" in text  # Automatic captions scroll, so each line is in several cues.
    blocks, lines, last_line, last_end = [], list[str](), "", 0
    for cue, end in zip(cues, [*(cue.start() for cue in cues[1:]), len(text)], strict=True):
        numbers = [int(number or 0) for number in cue.groups()]
        start_sec, end_sec = (3600 * h + 60 * m + s for h, m, s in (numbers[:3], numbers[3:]))
        if lines and start_sec - last_end >= _PARAGRAPH_GAP_SEC and Block(lines[-1]).ends_sentence:
            blocks += blocks_of_prose("\n".join(lines), raw)
            lines = []
        body, last_end = text[cue.end() : end], end_sec
        if is_vtt:  # What follows a blank line is a comment, or the next cue's name.
            body = _BLANK_LINE.split(body, 1)[0]
        for written in html.unescape(_STYLE.sub("", body)).split("\n"):
            line = _SPEAKER_DASH.sub("", written.strip())
            if line and not (repeats_lines and line == last_line):
                lines.append(last_line := line)
    return Document(blocks + blocks_of_prose("\n".join(lines), raw), text)
