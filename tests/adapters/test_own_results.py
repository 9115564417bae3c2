"""A resumed run holds Turnscope's earlier results, which are read by their fields."""

import json

import pytest

from turnscope.integrations.adapters.gate.calls import error_result


@pytest.mark.parametrize("assumed", ["none", "unknown"])
@pytest.mark.parametrize(
    ("fields", "kind", "effect"),
    [
        ({"outcome": "skipped"}, "skipped", "none"),
        ({"outcome": "error", "reason": "invalid_arguments"}, "failed", "none"),
        ({"outcome": "error", "effect": "none"}, "failed", "none"),
        ({"outcome": "error", "effect": "unknown"}, "failed", "unknown"),
        ({"outcome": "timeout", "effect": "unknown"}, "failed", "unknown"),
    ],
)
def test_a_result_is_read_in_any_order_and_layout(fields, kind, effect, assumed):
    text = json.dumps({"send_again": False, "message": "Any words.", **fields}, indent=2)
    end = error_result(text, assumed)
    assert (end.kind, end.effect) == (kind, effect)


@pytest.mark.parametrize("outcome", ["error", "skipped"])
def test_a_tools_own_error_that_starts_alike_keeps_its_unknown_effect(outcome):
    end = error_result(f'{{"outcome":"{outcome}","code":502}}', "unknown")
    assert (end.kind, end.effect) == ("failed", "unknown")
