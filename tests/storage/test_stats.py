"""Failures by message, and tokens and cost by group."""

import json

import duckdb
import genai_prices
import pytest
from msgspec.structs import replace

from support.stores import START, made
from turnscope.cli import main
from turnscope.model import CallArrived, CallFinished, ResponseEnded, ResponseStarted, Usage
from turnscope.storage import Store, TurnFilter
from turnscope.storage.query.failures import failure_groups, masked
from turnscope.storage.query.filters import as_datetime
from turnscope.storage.query.stats import ALL_TURNS, finding_counts, finding_trend
from turnscope.storage.query.usage import group_stats


def log(plan="R", *, model="gpt-4o", usage=None, error=None, arguments="{}", **opened):
    changes = {
        ResponseStarted: {"model": model},
        ResponseEnded: {"usage": usage},
        CallArrived: {"arguments": arguments},
        CallFinished: {"error": error},
    }
    return [replace(e, **changes.get(type(e), {})) for e in made(plan, **opened).events]


@pytest.mark.parametrize(
    ("message", "arguments", "expected"),
    [
        ("Order O-17 is locked for 2.5s", {}, "Order <id> is locked for <n>s"),
        ("paid $1,200.50, but -3 is left.", {}, "paid $<n>, but <n> is left."),
        ("no row 123e4567-e89b-12d3-a456-426614174000", {}, "no row <id>"),
        ("jo.doe@example.com bounced on 2027-01-31", {}, "<id> bounced on <id>"),
        ("No such file: '/srv/app/main.py'", {"path": "/srv/app/main.py"}, "No such file: '<id>'"),
        ("ZFAYXY not found in ZFAYXYZ", {"ids": ["ZFAYXY"]}, "<id> not found in ZFAYXYZ"),
        ("cannot read src/app/x.py, and/or more", {}, "cannot read <id>, and/or more"),
        ("it is locked", {"status": "locked"}, "it is locked"),
    ],
)
def test_masking(message, arguments, expected):
    assert masked(message, json.dumps(arguments)) == expected


def test_failures_are_grouped_by_their_message(tmp_path):
    errors = ["Order O-1 is locked", "Exit code 1\ncard declined", "Order ab7 is locked"]
    logs = [log("W!", error=error, second=n) for n, error in enumerate(errors)]
    store = Store.create(tmp_path)
    store.add([*logs, log()])
    locked, declined = failure_groups(store)
    assert locked[:5] == ("W", "Order <id> is locked", 2, errors[2], logs[2][0].turn_id)
    assert (locked.first_at, locked.last_at) == (START, START + 2 * 10**6)
    assert declined.message == "exit <n>: card declined"


def test_a_users_rule_is_counted_by_its_severity(tmp_path):
    store = Store.create(tmp_path)
    store.add([made("W! W", "gather").events])
    with duckdb.connect(tmp_path / "traces.duckdb") as db:
        db.execute("INSERT INTO data.findings VALUES (1, 'my_rule', 'warning', [], '', '')")
    worst_first = ["write_after_failure", "my_rule", "overlapping_writes"]
    assert [*finding_counts(store)][:3] == worst_first
    assert [*finding_trend(store, TurnFilter(), 4).series][:4] == [ALL_TURNS, *worst_first]


def test_cost_is_the_sum_of_each_turns_price_across_tiers(tmp_path):
    counts = [(1000, 400, 10), (1500, 0, 70), (200_000, 0, 5), (200_001, 150_000, 5)]
    store = Store.create(tmp_path)
    store.add(log(model="gemini-2.5-pro", usage=Usage(*tokens)) for tokens in counts)
    prices = [
        genai_prices.calc_price(
            genai_prices.Usage(input_tokens=given, cache_read_tokens=cached, output_tokens=output),
            "gemini-2.5-pro",
            genai_request_timestamp=as_datetime(START),
        ).total_price
        for given, cached, output in counts
    ]
    (group,) = group_stats(store)
    assert group.cost == pytest.approx(float(sum(prices)))
    assert (group.input_tokens, group.unpriced_turns) == (402_501, 0)
    assert group.cached_share == pytest.approx(150_400 / 402_501)


def test_what_is_unknown_stays_unknown_by_any_attribute(tmp_path, capsys):
    store, blue, green = Store.create(tmp_path), {"deploy": "blue"}, {"deploy": "green"}
    store.add(
        [
            log(usage=Usage(1000, 500, 10), attributes=blue),
            log("W!", usage=Usage(9000, None, 10), model="our-own", attributes=blue),
            log(usage=Usage(10, 500, 1), attributes=green),
            log(),
        ]
    )
    first, unlabelled, second = group_stats(store, by="deploy")
    assert (first.group, first.failed_calls, first.cached_share) == ("blue", 1, 0.5)
    assert first.cost_text.startswith("≥ $0.00")
    assert (second.cost, unlabelled.input_tokens, unlabelled.cost_text) == (None, None, "unknown")
    assert group_stats(store, TurnFilter(model="our-own"))[0].cost is None
    assert main(["stats", "--by", "deploy", "--store", str(tmp_path)]) == 0
    assert "By deploy" in capsys.readouterr().out
    assert main(["stats", "--by", "deplyo", "--store", str(tmp_path)]) == 2
