"""`check`: which rules failed, with counts beside rates, as text and as JUnit XML."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Final
from xml.etree import ElementTree as ET

from ...model.report.tally import Flagged, RuleResult, Tally
from ...model.text import printable
from ...model.wording import count, listing, short_id
from .page import Cell, Page, coloured, dim

_EXAMPLES: Final = 3
_CASES_IN_XML: Final = 100


def headline_of(
    results: Sequence[RuleResult],
    tally: Tally,
    baseline: Tally | None,
    severity: str,
    raised: Sequence[str],
) -> str:
    where = _size(tally) + (f", against a baseline of {_size(baseline)}" if baseline else "")
    if failed := listing([*dict.fromkeys(result.rule for result in results if result.failed)]):
        return f"Failed: {failed}{' got worse' if baseline else ''} in {where}"
    if raised:
        return f"Not checked in full: {listing(raised)} raised in {where}"
    findings = f"no finding of severity {severity}{'' if severity == 'error' else ' or worse'}"
    return f"Passed: {findings}{' got more frequent' if baseline else ''} in {where}"


def print_check(page: Page, headline: str, results: Sequence[RuleResult], *, passed: bool) -> None:
    failed = [result for result in results if result.failed]
    page.headline(headline, "ok" if passed else "error")
    if results:
        header = ("", "rule", "severity", "conversations", "findings")
        page.say("")
        page.rows(map(_row, results), "lllll", header, indent=0)
    for result in failed:
        page.heading(result.rule)
        shown = result.flagged if page.full else result.flagged[:_EXAMPLES]
        page.rows(((dim(short_id(e.turn_id)), e.finding.message) for e in shown), "lw")
        if hidden := len(result.flagged) - len(shown):
            page.say(dim(f"--full lists {hidden:,} more."))
        if fix := result.flagged[0].finding.fix:
            page.say(f"Fix to try: {fix}")


def junit_xml(
    results: Sequence[RuleResult], rules: Iterable[str], raised: Mapping[str, str]
) -> bytes:
    """A test case for each of `rules`, and for any other rule that failed or raised."""
    failures: dict[str, list[RuleResult]] = {rule: [] for rule in (*rules, *raised)}
    for result in results:
        if result.failed:
            failures.setdefault(result.rule, []).append(result)
    counts = {"tests": str(len(failures)), "failures": str(sum(map(bool, failures.values())))}
    counts["errors"] = str(len(raised))
    root = ET.Element("testsuites", counts)
    suite = ET.SubElement(root, "testsuite", counts, name="turnscope check")
    for rule, failed in failures.items():
        case = ET.SubElement(suite, "testcase", classname="turnscope.check", name=_legal(rule))
        if rule in raised:
            ET.SubElement(case, "error", message=_legal(raised[rule]))
        if failed:
            worst = failed[0]
            was = f", against {worst.baseline} in the baseline" if worst.baseline else ""
            message = f"{count(worst.rate.findings, 'finding')}; conversations: {worst.rate}{was}"
            flagged = [each for result in failed for each in result.flagged][:_CASES_IN_XML]
            failure = ET.SubElement(case, "failure", message=message, type=worst.severity)
            failure.text = "\n".join(map(_xml_line, flagged))
    ET.indent(root)
    return ET.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"


def _size(tally: Tally) -> str:
    return f"{count(tally.conversations, 'conversation')} ({count(tally.turns, 'turn')})"


def _row(result: RuleResult) -> Sequence[Cell]:
    rate, was = result.rate, result.baseline
    return (
        coloured("FAIL", "error") if result.failed else "",
        result.rule,
        coloured(result.severity),
        f"{was} → {rate}" if was else str(rate),
        f"{was.findings:,} → {rate.findings:,}" if was else f"{rate.findings:,}",
    )


def _xml_line(each: Flagged) -> str:
    where = f" of {each.conversation_id}" if each.conversation_id else ""
    return _legal(f"turn {each.turn_id}{where}: {each.finding.message}")


def _legal(text: str) -> str:
    """XML has no way to spell control characters, U+FFFE or U+FFFF."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
