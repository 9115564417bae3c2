"""`export -o report.html`, read as a browser would parse it."""

import re
from base64 import b64encode
from hashlib import sha256
from html.parser import HTMLParser

import pytest

from support.talks import read, turn, write
from turnscope.cli import main
from turnscope.integrations.html_report import content
from turnscope.storage import Store


class Report(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.elements, self._texts = path.read_text("utf-8"), [], []
        self.feed(self.source)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._texts.append(data)

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.elements if attribute in attrs]


@pytest.fixture
def export(tmp_path_factory):
    def export(turns, *words):
        folder = tmp_path_factory.mktemp("report")
        Store.create(folder / "store").add(each.events for each in turns)
        path = folder / "report.html"
        assert main(["export", *words, "-o", str(path), "--store", str(folder / "store")]) == 0
        return Report(path)

    return export


def double_refund():
    return [
        turn(read("get_order", order_id="O-17"), user="Refund my kettle."),
        turn(write("refund", "no answer", "timeout", order_id="O-17")),
        turn(write("refund", order_id="O-17", password="hunter2-hunter2"), says="Once more."),
        turn(write("refund", order_id="O-17")),
    ]


def test_a_conversation_has_its_verdict_ledger_story_and_timelines(export):
    report = export([*double_refund(), turn(user="Someone else.", conversation="other")], "c")
    assert "may already have taken effect in turn 2" in report.text
    assert "Writes 2 happened, 1 unknown" in report.text
    assert "Refund my kettle." in report.text
    assert report.values("class").count("timeline") == 4
    assert {link[1:] for link in report.values("href")} <= set(report.values("id"))
    assert "hunter2" not in report.source
    assert "Someone else" not in report.source


def test_a_turn_is_shared_without_the_rest_of_its_conversation(export):
    turns = double_refund()
    below = turn(read("ask_the_bank"), under=turns[1], conversation="sub")
    report = export([*turns, below], turns[1].id)
    assert "with 3 other turns left out" in report.text
    assert "ask_the_bank" in report.text
    assert "kettle" not in report.source


def test_filters_give_the_latest_conversations_worst_first_and_each_once(export, monkeypatch):
    monkeypatch.setattr(content, "MAX_CONVERSATIONS", 3)
    old, bad = turn(user="Old.", conversation="old"), double_refund()
    below = turn(read("ask_the_bank"), under=bad[1], conversation="sub")
    report = export([old, *bad, below, turn(user="Fine.", conversation=None)])
    assert [tag for tag, _ in report.elements].count("article") == 2
    assert report.text.index("kettle") < report.text.index("Fine.")
    assert "1 older conversation left out" in report.text


def test_hostile_recorded_text_is_inert(export):
    def recorded(text):
        failing = write(text, text, "timeout", **{text: text})
        said = {"user": text, "says": text, "conversation": text, "model": text}
        turns = [turn(read(text, text), failing, **said), turn(failing, conversation=text)]
        return export([*turns, turn(conversation="another")], "--status", "complete")

    markup = "\"'></title></style></pre><script>alert(1)</script><img src=x onerror=alert(1)>"
    report = recorded(markup + "<!-- {{ 7 * 7 }} &lt; \x1b[2J\u202e\x00")
    assert report.elements == recorded("harmless").elements
    assert markup + r"<!-- {{ 7 * 7 }} &lt; \x1b[2J\u202e\x00" in report.text
    assert not re.search("[\x00\x1b\u202e]", report.source)

    (style,) = re.findall("<style>(.*?)</style>", report.source, re.DOTALL)
    digest = b64encode(sha256(style.encode()).digest()).decode()
    assert report.values("content")[0].startswith(
        f"default-src 'none'; style-src 'sha256-{digest}'"
    )
    assert not report.values("src") + report.values("style")
    assert all(link.startswith("#") for link in report.values("href"))


def test_a_huge_conversation_keeps_its_incident_and_says_what_is_left_out(export, monkeypatch):
    monkeypatch.setattr(content, "MAX_ENTRIES", 40)
    turns = [
        turn(read("get", "word " * 10_000), user="talk " * 10_000),
        *(turn(write("save", n=n)) for n in range(100)),
        turn(write("pay", "no answer", "timeout")),
        *(turn(write("save", n=n)) for n in range(100, 200)),
    ]
    report = export(turns, "c")
    assert len(report.source) < 80_000
    assert "pay timeout write: unknown" in report.text
    assert "unknown payt" in report.text
    assert "Writes 200 happened, 1 unknown" in report.text
    assert report.text.count("[47,000 more characters left out]") == 2
    assert sum(map(int, re.findall(r"(\d+) writes? left out", report.text))) == 201 - 40
    assert sum(map(int, re.findall(r"(\d+) steps? left out", report.text))) == 204 - 40


def test_no_file_is_written_if_nothing_matches(tmp_path, capsys):
    store, path = Store.create(tmp_path / "store"), tmp_path / "report.html"
    assert main(["export", "-o", str(path), "--store", str(store.folder)]) == 2
    assert "no turns match" in capsys.readouterr().err
    assert not path.exists()
