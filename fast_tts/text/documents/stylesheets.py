"""Finds the elements that a stylesheet hides."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import regex
from selectolax.lexbor import LexborNode, SelectolaxError

_MOST_SELECTORS = 300  # Each is a pass over the page.
_NAME = regex.compile(r"[.#][\w-]+")
_OTHER_MEDIUM = regex.compile(r"(?i)\s*(?:only )?(?:print|amzn-\w+)\b[^,]*")


class _Rule(NamedTuple):
    """Rules are sorted by `rank`, so that the last one for an element decides."""

    rank: tuple[int, ...]
    selector: str
    property: str
    hides: bool


def hidden_elements(body: LexborNode, css: str, is_web_page: bool) -> set[int]:
    """Return the `mem_id` of each element that is hidden on every screen."""
    if not regex.search(r"(?i):\s*(?:none|hidden)", css):
        return set()
    names = set()
    for node in (body.parent or body).css("[class], [id]"):
        names |= {f"#{node.id}", *(f".{name}" for name in (node.attributes.get("class") or "").split())}
    rules = [rule for rule in _rules(css) if names.issuperset(_NAME.findall(rule.selector))]
    if is_web_page:  # Its scripts open tabs and folded sections, which longer selectors hide.
        rules = [rule for rule in rules if not rule.hides or regex.fullmatch(r"\w*[.#][\w-]+", rule.selector)]
    decided: dict[tuple[int, str], bool] = {}
    for rule in rules[-_MOST_SELECTORS:]:
        with suppress(SelectolaxError):
            decided |= {(node.mem_id, rule.property): rule.hides for node in body.css(rule.selector)}
    return {element for (element, _), hides in decided.items() if hides} - {body.mem_id}


@lru_cache(4)  # The pages of a book share their stylesheets.
def _rules(css: str) -> list[_Rule]:
    import tinycss2  # Late, because few texts have a stylesheet.

    def read(nodes: list[Any], is_conditional: bool) -> Iterator[_Rule]:
        for node in nodes:
            if node.type == "at-rule" and node.lower_at_keyword in ("media", "supports") and node.content:
                condition = tinycss2.serialize(node.prelude).strip()
                inner = [] if _OTHER_MEDIUM.fullmatch(condition) else tinycss2.parse_rule_list(node.content)
                yield from read(inner, is_conditional or condition not in ("all", "screen"))
            for each in tinycss2.parse_blocks_contents(node.content) if node.type == "qualified-rule" else ():
                if each.type == "declaration" and each.lower_name in ("display", "visibility"):
                    hides = tinycss2.serialize(each.value).strip().lower() in ("none", "hidden")
                    selectors = (
                        () if hides and is_conditional else tinycss2.serialize(node.prelude).split(",")
                    )
                    for selector in map(str.strip, selectors):
                        counts = (
                            len(regex.findall(kind, selector)) for kind in ("#", r"[.\[:]", r"(?<!\S)\w")
                        )
                        yield _Rule((each.important, *counts), selector, each.lower_name, hides)

    with suppress(RecursionError, ValueError):
        return sorted(read(tinycss2.parse_stylesheet(css), False), key=lambda rule: rule.rank)
    return []
