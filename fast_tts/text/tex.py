"""A TeX or MathML formula as plain text. pylatexenc's defaults would join numbers, and drop commands."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import regex

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

_SIMPLE = regex.compile(r"[\p{L}\p{N}.,]+|\p{So}")
_SCRIPT = regex.compile(r"([\^_])\s*(\{((?:[^{}]++|(?2))*)\})")
_ACCENTS = regex.compile(r"\\(?:mathbf|mathit|boldsymbol|bm|vec|hat|bar)(?![A-Za-z])")
_DEGREES = regex.compile(r"\^\s*(?:\\circ|\{\\circ\})")
_DIGITS_IN_GROUPS = regex.compile(r"\d(?=[{}]+\d)")
_COMMAND = regex.compile(r"\\([A-Za-z]+)")
_FUNCTIONS = "sin cos tan cot sinh cosh tanh arcsin arccos arctan exp log ln lim max min sup inf"
_SYMBOLS = {"ne": "≠", "le": "≤", "ge": "≥", "implies": "⇒", "iff": "⇔", "bmod": "mod", "pmod": "mod"}
_SYMBOLS |= {"atop": ",", "oiint": "∯", "oiiint": "∰"}
_STYLES = """begin end left right big Big bigg Bigg bigl bigr displaystyle textstyle scriptstyle limits boxed
    operatorname overline underline textrm textsf texttt mbox nonumber"""
_MATH_LAYOUTS = {
    "mfrac": r"\frac{{{}}}{{{}}}",
    "msup": "{}^{{{}}}",
    "msub": "{}_{{{}}}",
    "msubsup": "{}_{{{}}}^{{{}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
}


def mathml_to_tex(node: "LexborNode", depth: int = 30) -> str:
    tag = (node.tag or "").rpartition(":")[2]
    children = [child for child in node.iter() if "annotation" not in (child.tag or "")]
    if not (children and depth):
        return regex.sub(r"[{}%&#$]", r"\\\g<0>", node.text(separator=" ").strip())
    parts = [mathml_to_tex(child, depth - 1) for child in children]
    if tag in _MATH_LAYOUTS and len(parts) == 2 + (tag == "msubsup"):
        return _MATH_LAYOUTS[tag].format(*parts)
    return rf"\sqrt{{{' '.join(parts)}}}" if tag == "msqrt" else " ".join(parts)


def tex_to_text(formula: str) -> str:
    converter, known = _converter()
    formula = _DEGREES.sub("°", _ACCENTS.sub("", regex.sub(r"(?<!\\)%", r"\\%", formula)))
    formula = _COMMAND.sub(lambda name: name[0] if name[1] in known else f" {name[1]} ", formula)
    formula = _SCRIPT.sub(lambda script: f"{script[1]}\\grouped{script[2]}", formula)
    formula = _DIGITS_IN_GROUPS.sub(r"\g<0> ", formula)
    try:
        text = converter(formula)
    except (
        RecursionError,
        IndexError,
        AttributeError,
        TypeError,
        ValueError,
    ):  # A command lacks its arguments.
        text = regex.sub(r"[\\{}]", " ", formula)
    return regex.sub(r" (?=[_^])", "", " ".join(text.split()))


@cache
def _converter() -> tuple[Callable[[str], str], set[str]]:
    from pylatexenc import latex2text, latexwalker, macrospec  # Late, because few texts have a formula.

    def template(layout: str) -> Callable[..., str]:
        def fill(node: Any, l2tobj: Any) -> str:
            parts = (l2tobj.nodelist_to_text([part]).strip() for part in node.nodeargd.argnlist)
            return layout.format(*(part if _SIMPLE.fullmatch(part) else f"({part})" for part in parts))

        return fill

    def root(node: Any, l2tobj: Any) -> str:
        degree, value = node.nodeargd.argnlist
        value = l2tobj.nodelist_to_text([value])
        return f"({value})^(1/{l2tobj.nodelist_to_text(degree.nodelist)})" if degree else f"√({value})"

    layouts = dict.fromkeys(("frac", "dfrac", "tfrac", "cfrac"), " {}/{} ")
    layouts |= {"binom": " {} choose {} ", "grouped": "{} ", "underset": " {1}_{0} "}
    layouts |= dict.fromkeys(("overset", "stackrel"), " {1}^{0} ")
    texts: dict[str, Any] = {name: template(layout) for name, layout in layouts.items()} | {"sqrt": root}
    texts |= {name: f" {name} " for name in _FUNCTIONS.split()} | {k: f" {v} " for k, v in _SYMBOLS.items()}
    parsing, writing = latexwalker.get_default_latex_context_db(), latex2text.get_default_latex_context_db()
    arguments = [macrospec.MacroSpec(name, "{" * layout.count("{")) for name, layout in layouts.items()]
    parsing.add_context_category("fast_tts", arguments, prepend=True)
    specs = [latex2text.MacroTextSpec(name, text) for name, text in texts.items()]
    writing.add_context_category("fast_tts", specs, prepend=True)
    writer = latex2text.LatexNodes2Text(writing, strict_latex_spaces="based-on-source")
    known = {spec.macroname for spec in writing.iter_macro_specs()} | set(_STYLES.split())
    return lambda formula: writer.latex_to_text(formula, latex_context=parsing), known
