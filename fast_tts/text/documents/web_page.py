"""A web page's article. The rest of the page is marked as left out, so that it can be counted."""

import warnings
from collections.abc import Iterator
from itertools import chain, groupby, pairwise

import regex
from selectolax.lexbor import LexborHTMLParser

from fast_tts.text.documents.elements import mark_notes
from fast_tts.text.documents.html import HtmlReader, parse_html
from fast_tts.text.documents.model import (
    CAPTIONS,
    NAVIGATION,
    NOTES,
    OUTSIDE_ARTICLE,
    Block,
    Document,
    count_spoken,
    leave_out,
)
from fast_tts.text.words import written_words

_LINK_SECTION = regex.compile(
    r"(?i)see also|references|external links|further reading|related (?:articles|posts|stories)|read more"
    r"|siehe auch|weblinks|einzelnachweise|voir aussi|liens externes|véase también|enlaces externos"
    r"|см\. также|ссылки|примечания|参见|外部链接|関連項目|外部リンク"
)
# A prompt is a short line of its own, or the label of a link to another page.
_PROMPT = regex.compile(
    r"(?i)\W*(?:read (?:more|also|next)|also read|related(?: posts| articles)?"
    r"|you (?:may|might) also (?:like|enjoy)"
    r"|more on this \w+|share (?:this|on)(?: \w+)?|like this|leave a (?:reply|comment)|no comments"
    r"|advertisement|(?:lesen sie|lies) auch|auch interessant|mehr zum thema|weiterlesen|schon gelesen"
    r"|das könnte \w+ (?:auch )?(?:interessieren|gefallen)|ähnliche (?:beiträge|artikel)|teilen(?: mit)?"
    r"|(?:artikel|beitrag) teilen|gefällt mir|keine kommentare|anzeige|(?:à )?lire aussi|le[ae] también"
    r"|te puede interesar|leggi anche|leia também|czytaj (?:także|też)|читайте также)"
    r"(?: ?[:：](?P<rest>.+)|\W*)"
)
_LINKS_IN_A_MENU = 3
_SHORTEST_PROSE = 15  # Words.
_LINES_IN_A_LIST = 3
# A larger page is a book or a manual, not an article, and trafilatura would take too long over it.
_MOST_BLOCKS, _LARGEST_PAGE = 3000, 2_000_000


def read_web_page(text: str, name: str, raw: bool = False) -> Document:
    tree = parse_html(text, name)
    title = _meta(tree, "og:title") or (tag.text().strip() if (tag := tree.css_first("title")) else "")
    mark_notes(tree, name, set())
    blocks = HtmlReader(tree, raw, is_web_page=True).blocks
    # With no prose, as in a list of bookmarks, there is no article to find.
    if any(not block.is_link and block.ends_sentence for block in blocks):
        _leave_out_menus(blocks)
        _leave_out_link_sections(blocks)
    if not any(
        block.left_out in (NAVIGATION, OUTSIDE_ARTICLE) for block in blocks
    ):  # It is a plain document.
        for block in blocks:
            block.left_out = "" if block.left_out == CAPTIONS else block.left_out
    elif len(blocks) <= _MOST_BLOCKS and len(page := tree.html or "") <= _LARGEST_PAGE:
        _keep_article(blocks, _found_by_trafilatura(page, blocks))
        for block in blocks:
            if (prompt := _PROMPT.fullmatch(block.text)) and (block.is_link or not prompt["rest"]):
                leave_out([block], OUTSIDE_ARTICLE)
    stated = tree.root.attributes if tree.root else {}
    language = (stated.get("lang") or stated.get("xml:lang") or "").strip()
    return Document(
        blocks, text, title=" ".join(title.split()), author=_meta(tree, "author"), language=language
    )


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


def _keep_article(blocks: list[Block], found: list[bool]) -> None:
    """Keep the text from the headline to the article's end. `found` says which blocks trafilatura chose."""
    chosen = [block for block, is_found in zip(blocks, found, strict=True) if is_found]
    named = [block for block in chosen if block.left_out == OUTSIDE_ARTICLE]
    if sum(len(block.words) for block in named) > count_spoken(chosen):  # The elements' names misled us.
        for block in named:
            block.left_out = ""
    sure = [
        at for at, b in enumerate(blocks) if found[at] and not (b.left_out or b.is_link) and len(b.words) > 3
    ]
    if not sure:
        return
    start, end = (
        _extend(blocks, found, range(sure[0], -1, -1)),
        _extend(blocks, found, range(sure[-1], len(blocks))) + 1,
    )
    for at, block in enumerate(blocks[: sure[:3][-1] + 1]):
        if block.level == 1 and not block.left_out and not any(map(_is_prose, blocks[start:at])):
            start = at
    leave_out(blocks[:start] + blocks[end:], OUTSIDE_ARTICLE)
    # Inside the article, trafilatura also passes over some sentences, headings, lists and verse.
    for is_found, group in groupby(range(start, end), found.__getitem__):
        gap = [blocks[at] for at in group] if not is_found else []
        if len(gap) < _LINES_IN_A_LIST or any(b.is_link or b.left_out == OUTSIDE_ARTICLE for b in gap):
            stray = [b for b in gap if b.level != 1 and (b.is_link or not (b.level or b.ends_sentence))]
            leave_out(stray, OUTSIDE_ARTICLE)


def _extend(blocks: list[Block], found: list[bool], indexes: range) -> int:
    """Return the last sentence that follows on from the article, with no link or side box between them."""
    last = indexes[0]
    for at in indexes:
        block = blocks[at]
        if (
            abs(at - last) > 3
            or block.left_out in (OUTSIDE_ARTICLE, NAVIGATION)
            or (block.is_link and not found[at])
        ):
            break
        if not block.left_out and (found[at] or block.ends_sentence):
            last = at
    return last


def _found_by_trafilatura(page: str, blocks: list[Block]) -> list[bool]:
    """Say for each block whether its words are in the article that trafilatura extracts."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It misses a package for proxies, but we never let it download.
        import trafilatura

    article = trafilatura.extract(page, include_comments=False, favor_recall=True) or ""
    lines = [tuple(written_words(line.casefold())) for line in article.split("\n")]
    known = {*lines, *_triples(tuple(chain(*lines)))}
    texts = (tuple(written_words(block.text.casefold())) for block in blocks)
    return [
        sum(triple in known for triple in _triples(words)) > 0.7 * (len(words) - 2)
        if len(words) > 3
        else words in known
        for words in texts
    ]


def _triples(words: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    return zip(words, words[1:], words[2:], strict=False)
