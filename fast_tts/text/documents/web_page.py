"""A web page's article. The rest of the page is marked as left out, so that it can be counted."""

from itertools import accumulate, groupby, pairwise

import regex
from selectolax.lexbor import LexborHTMLParser

from fast_tts.text.documents.html import HtmlReader, parse_html
from fast_tts.text.documents.model import NOTES, OUTSIDE_ARTICLE, Block, Document, leave_out

_LINK_SECTION = regex.compile(
    r"(?i)see also|references|external links|further reading|related (?:articles|posts|stories)|read more"
    r"|siehe auch|weblinks|einzelnachweise|voir aussi|liens externes|véase también|enlaces externos"
    r"|см\. также|ссылки|примечания|参见|外部链接|関連項目|外部リンク"
)
_LINKS_IN_A_MENU = 3
_SHORTEST_PROSE = 15  # Words.
_ARTICLE_SHARE = 0.6  # Of the page's prose.


def read_web_page(text: str, name: str, raw: bool = False) -> Document:
    tree = parse_html(text, name)
    title = _meta(tree, "og:title") or (tag.text().strip() if (tag := tree.css_first("title")) else "")
    reader = HtmlReader(tree, raw, is_web_page=True)
    blocks = reader.blocks
    # With no prose, as in a list of bookmarks, there is no article to find.
    if any(not block.is_link and block.ends_sentence for block in blocks if not block.left_out):
        _leave_out_menus(blocks)
        _leave_out_link_sections(blocks)
        _keep_article(blocks, reader.articles)
    return Document(blocks, text, title=" ".join(title.split()), author=_meta(tree, "author"))


def _meta(tree: LexborHTMLParser, name: str) -> str:
    tag = tree.css_first(f'meta[name="{name}"], meta[property="{name}"]')
    return (tag and tag.attributes.get("content")) or ""


def _is_prose(block: Block) -> bool:
    return (
        not (block.left_out or block.is_link) and block.ends_sentence and len(block.words) >= _SHORTEST_PROSE
    )


def _leave_out_menus(blocks: list[Block]) -> None:
    """Several links in a row, unless a sentence introduces them as its list."""
    previous = Block("")
    spoken = (block for block in blocks if not block.left_out)
    for is_link, group in groupby(spoken, lambda block: block.is_link and block.level != 1):
        run = list(group)
        is_outside = not previous.text or run[-1] is blocks[-1]
        is_menu = len(run) >= _LINKS_IN_A_MENU or (
            is_outside and not run[0].ends_sentence and not run[0].level
        )
        if is_link and is_menu and not previous.text.endswith((":", "：")):
            leave_out([block for block in run if block is not run[-1] or not block.level], OUTSIDE_ARTICLE)
        previous = run[-1]


def _leave_out_link_sections(blocks: list[Block]) -> None:
    """A section such as "See also", if it has links or notes, and no paragraph of prose."""
    starts = [index for index, block in enumerate(blocks) if block.level]
    for start, end in pairwise([*starts, len(blocks)]):
        section = blocks[start:end]
        has_links = any(block.is_link or block.left_out for block in section[1:])
        if _LINK_SECTION.fullmatch(section[0].text) and has_links and not any(map(_is_prose, section)):
            leave_out(section, NOTES)


def _keep_article(blocks: list[Block], articles: list[tuple[int, int]]) -> None:
    """The smallest marked element that has most of the prose, from its headline on."""
    before = [0, *accumulate(0 if block.left_out or block.is_link else len(block.words) for block in blocks)]
    large = [(a, b) for a, b in articles if before[b] - before[a] >= _ARTICLE_SHARE * before[-1]]
    start, end = min(large, key=lambda span: span[1] - span[0], default=(0, len(blocks)))
    # Articles side by side are the parts of one text, such as a blog's posts.
    for a, b in articles:
        if (a >= end or b <= start) and before[b] - before[a] > 0.2 * before[-1]:
            start, end = min(start, a), max(end, b)
    first_prose = next((i for i in range(start, end) if _is_prose(blocks[i])), start)
    headlines = [
        i for i, block in enumerate(blocks[: first_prose + 1]) if block.level == 1 and not block.left_out
    ]
    has_menus = bool(headlines) and any(
        block.left_out == OUTSIDE_ARTICLE for block in blocks[: headlines[-1]]
    )
    if headlines and (has_menus or headlines[-1] < start):
        start = headlines[-1]
    leave_out(blocks[:start] + blocks[end:], OUTSIDE_ARTICLE)
