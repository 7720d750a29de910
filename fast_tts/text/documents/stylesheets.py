"""Finds what a stylesheet says about the speech: hidden elements, floats and the labels of lists."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import regex
from selectolax.lexbor import LexborNode, SelectolaxError

_MOST_SELECTORS = 300  # Each is a pass over the page.
_HIDING, _LAYOUT = ("display", "visibility"), ("float", "list-style", "list-style-type")
_NAME = regex.compile(r"[.#][\w-]+")
_OTHER_MEDIUM = regex.compile(r"(?i)\s*(?:only )?(?:print|amzn-\w+)\b[^,]*")


class _Rule(NamedTuple):
    """Rules are sorted by `rank`, so that the last one for an element decides."""

    rank: tuple[int, ...]
    selector: str
    property: str
    value: str


def styles_of(body: LexborNode, css: str, is_web_page: bool) -> dict[int, str]:
    """Return the declarations for each element's `mem_id`, as in a `style` attribute."""
    if not regex.search(r"(?i):\s*(?:none|hidden)|float|list-style", css):
        return {}
    names = set()
    for node in (body.parent or body).css("[class], [id]"):
        names |= {f"#{node.id}", *(f".{name}" for name in (node.attributes.get("class") or "").split())}
    rules = [rule for rule in _rules(css) if names.issuperset(_NAME.findall(rule.selector))]
    if is_web_page:  # Its scripts open tabs and folded sections, which longer selectors hide.
        rules = [
            rule
            for rule in rules
            if rule.property in _HIDING
            and (rule.value not in ("none", "hidden") or regex.fullmatch(r"\w*[.#][\w-]+", rule.selector))
        ]
    decided: dict[int, dict[str, str]] = {}
    for rule in rules[-_MOST_SELECTORS:]:
        with suppress(SelectolaxError):
            for node in body.css(rule.selector):
                decided.setdefault(node.mem_id, {})[rule.property] = f"{rule.property}:{rule.value};"
    return {element: "".join(own.values()) for element, own in decided.items() if element != body.mem_id}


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
                if each.type != "declaration" or each.lower_name not in _HIDING + _LAYOUT:
                    continue
                value = tinycss2.serialize(each.value).strip().lower()
                if is_conditional and value in ("none", "hidden"):  # Some screens show it.
                    continue
                for selector in map(str.strip, tinycss2.serialize(node.prelude).split(",")):
                    counts = (len(regex.findall(kind, selector)) for kind in ("#", r"[.\[:]", r"(?<!\S)\w"))
                    yield _Rule(
                        (each.important, *counts), selector, each.lower_name.removesuffix("-type"), value
                    )

    with suppress(RecursionError, ValueError):
        return sorted(read(tinycss2.parse_stylesheet(css), False), key=lambda rule: rule.rank)
    return []
