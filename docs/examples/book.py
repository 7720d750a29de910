"""Make an audiobook of book.md. If it is interrupted, run it again, and it continues."""

from fast_tts import FastTTS, read_document

book = read_document("book.md")
for chapter in book.chapters:
    print(chapter.number, chapter.title, f"about {chapter.seconds / 60:.0f} minutes")

with FastTTS(max_streams="auto", lazy=True) as tts:  # With `lazy`, a mistake is found before the model loads.
    result = tts.save(book, "book.m4b", speaker="Ryan", loudness=-18, subtitles="book.srt")
print("Done." if result.complete else "Some segments were cut off; the warnings give their times.")
