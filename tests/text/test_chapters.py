import pytest

from fast_tts import read_document

LONG = "The tide came in and went out again. " * 400


def titles(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    return [chapter.title for chapter in read_document(tmp_path / name).chapters]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Dawn\n\nIt was brief.\n\n# Noon\n\n{long}", ["Dawn", "Noon"]),
        ("# Tides\n\nby A. Writer\n\n# Dawn\n\n{long}\n\n# Noon\n\n{long}", ["Dawn", "Noon"]),
        ("# Tides\n\nA novel.\n\n## Dawn\n\n{long}\n\n## Noon\n\n{long}", ["Dawn", "Noon"]),
        ("# Salt\n\n## I\n\n{long}\n\n## II\n\n{long}\n\n# Sand\n\n{long}", ["Salt: I", "Salt: II", "Sand"]),
        ("# Sand\n\n{long}\n\n# Salt\n\n# 1.\n\n{long}\n\n# 2.\n\n{long}", ["Sand", "Salt: 1.", "Salt: 2."]),
        ("# Title Page\n\nTides. By A. Writer.\n\n# Dawn\n\n{long}\n\n# Noon\n\n{long}", ["Dawn", "Noon"]),
        ("# Preface\n\n{long}\n\n# I\n\n{long}", ["Preface", "I"]),
    ],
)
def test_titles_and_marks(tmp_path, text, expected):
    assert titles(tmp_path, "a.md", text.format(long=LONG)) == expected


@pytest.mark.parametrize(
    ("headings", "prose"),
    [
        (["第壹章 渡口", "第贰章 夜雨"], "船还没有来。\n第三章讲的是别的事。"),
        (["楔子", "第 12 回 夜雨"], "\u3000\u3000船还没有来。"),
        (["正文 第一章 渡口", "#2화", "卷三 夜雨"], "船还没有来。\n卷三讲别的事！"),
        (["1화", "2화. 나루터"], "배가 오지 않았다.\n3화를 기다렸다.\n1화 때도 그랬다."),
        (["제1장 나루터", "제 2 화"], "배가 오지 않았다."),
    ],
)
def test_chapter_lines_with_no_blank_line_before_them(tmp_path, headings, prose):
    assert titles(tmp_path, "a.txt", "".join(f"{heading}\n{prose}\n" for heading in headings)) == headings
