"""The little that is known here of PromQL's text."""

import re
from collections.abc import Sequence
from itertools import accumulate

FAILING = "count by (job, instance) (up == 0)"

_SELECTOR = re.compile(r"""([a-zA-Z_:][\w:]*)?\s*(\{("(\\.|[^"\\])*"|'(\\.|[^'\\])*'|[^{}"'])*\})?""")
_STRING_OR_COMMENT = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|`[^`]*`|#.*""")
_GROUPING = r"(?:(by|without)\s*\(([\w\s,]*)\)\s*)?"
_TOTAL = re.compile(rf"\s*(sum|count)\s*{_GROUPING}\((.*?)\)\s*{_GROUPING}", re.DOTALL | re.IGNORECASE)


def is_selector(promql: str) -> bool:
    """Whether it only picks series, whose samples can then be had with their true times."""
    return _SELECTOR.fullmatch(promql) is not None


def only_if_scraped(promql: str, seconds: float) -> str:
    """Prometheus repeats a sample for five minutes. `up` says when each target was really scraped.

    Several targets may share the labels that a result has kept, and then a scrape of any of them will do.
    """
    targets = {"job, instance, module": 'up{module!=""}', "job, instance": "up", "instance": "up"}
    return f"({promql}\n)" + "".join(
        f" unless on ({labels}) (max by ({labels}) (timestamp({up})) <= time() - {seconds})"
        for labels, up in targets.items()
    )


def split_total(promql: str, labels: Sequence[str]) -> str:
    """Has an outermost `sum` or `count` keep the labels. Its results then add up to what it gave before."""
    code = _STRING_OR_COMMENT.sub(lambda text: "~ "[text[0].startswith("#")] * len(text[0]), promql)
    total = _TOTAL.fullmatch(code)
    if not total or -1 in accumulate((each == "(") - (each == ")") for each in total[4]):  # as in sum(a) - sum(b)
        return promql
    word, named = (total[2] or total[5] or "by").lower(), re.findall(r"\w+", total[3] or total[6] or "")
    others = [label for label in named if label not in labels]
    grouping = ", ".join([*others, *labels] if word == "by" else others)
    return f"{total[1]} {word} ({grouping}) ({promql[total.start(4) : total.end(4)]})"
