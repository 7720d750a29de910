"""What a language model writes for itself or for a tool, and not for its listener."""

from typing import NamedTuple

import regex

from fast_tts.text.items import REASONING, TOOL_CALLS, Item

_THINKING = r"(?:\w{1,9}:)?(?:think|thinking|thoughts?|reasoning|reflection|scratchpad|inner[_-]monologue)"
_TOOL = (
    r"(?:\w{1,9}:)?(?:(?:tool|function)[_-]?(?:calls?|use|request|responses?|results?|outputs?|code)|function(?==))"
    r"|(?:tool|invoke)(?= name=)|use_mcp_tool"
)
_USUAL_NAMES = ("think", "thinking", "thought", "reasoning")
_NAME = rf"(?P<name>(?P<thinks>{_THINKING})|{_TOOL})"
_SUMMARY = (
    r"(?:(?:show |model |my |chain of )?(?:thinking|thoughts?|reasoning)(?: process| for [\w. ]{1,30})?"
    r"|思考(?:过程|過程)?)"
)
_ORNAMENT = r"(?:</?(?:b|i|em|strong)>|\W){0,9}"
# A tag in a sentence, with a space or punctuation after it, is only mentioned.
_MENTION = r"(?<=\p{L} ?)<\w{1,20}>(?: \p{Ll}|[.,;:)])"
START = regex.compile(
    rf"(?!{_MENTION})(?i:<{_NAME}(?:[ =][^<>\n]{{0,500}})?(?<!/)>)|(?=\[[A-Z_]{{5,20}}\])(?i:\[{_NAME}\])"
    r"|<(?P<name>details) [^<>]{0,100}?(?:type|class)=."
    r"(?:(?P<thinks>reasoning|think(?:ing)?\b)|tool_calls|code_interpreter)"
    rf"|(?i:<(?P<name>details)(?: [^<>]{{0,100}})?>\s{{0,20}}"
    rf"<summary>{_ORNAMENT}(?P<thinks>{_SUMMARY}){_ORNAMENT}</summary>)"
    r"|<[|｜](?i:(?:start_|begin_of_)?(?P<token>(?P<thinks>think(?:ing)?|thought)|(?<=start_)action"
    r"|tool[_▁](?:calls?|outputs|responses?)(?:_section)?)(?:[_▁](?:begin|start))?)[|｜]>"
    r"|<\|(?P<turn>channel\|>(?:(?P<thinks>analysis)|commentary to=)|python_tag\|>)"
)
# The other marks of a chat template, with the names of roles and channels after them.
SPECIAL_TOKEN = regex.compile(
    r"<\|(?:im_)?start\|>(?:assistant|user|system)|<\|channel\|>(?:final|commentary)"
    r"|<[|｜](?!(?:im_)?start\||channel\|)[\w▁]{1,40}[|｜]>"
)
_IN_SENTENCE = regex.compile(r"(?<=\p{L} ?)|[^>\]]*+.(?: \p{Ll}|[.,;:)])")
_END_OF_TURN = r"<\|(?:end|im_end|call|eom_id|eot_id)\|>"


class Skip(NamedTuple):
    """Text that is left out up to `end`.

    With `otherwise`, its start is in doubt. If `end` does not come, or its group `again` comes first,
    those items stand for the start, and the text is spoken.
    """

    end: regex.Pattern[str]
    reason: str
    otherwise: tuple[Item, ...] = ()


def skip_after(start: regex.Match[str]) -> Skip:
    """`start` matches `START`. The text must go on for two more characters, unless it has ended."""
    reason, name = REASONING if start["thinks"] else TOOL_CALLS, start["name"]
    if token := start["token"]:
        end = rf"(?i)<[|｜](?:(?:/|end_(?:of_)?){token}|{token}[_▁]end)[|｜]>|{_END_OF_TURN}"
        return Skip(regex.compile(end), reason)
    if not name:
        return Skip(regex.compile(_END_OF_TURN), reason)
    end, name = rf"[<\[](?:/|END_){name} ?[>\]]", name.lower()
    if name == "tool_calls" and start[0][0] == "[":  # It has no end but that of its line.
        end += r"|(?=\n)"
    # "<Thinking>" may be a line of a story, and "<think> tags" the start of a sentence.
    in_prose = start["name"] not in _USUAL_NAMES if start["thinks"] else start["name"].istitle()
    if name == "details" or not (in_prose or _IN_SENTENCE.match(start.string, start.start())):
        return Skip(regex.compile(end, regex.I), reason)
    again = rf"[<\[]{_THINKING if start['thinks'] else _TOOL}[ =>\]]"
    return Skip(regex.compile(f"{end}|(?P<again>{again})", regex.I), reason, (start[0],))
