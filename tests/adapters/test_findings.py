import pytest

from support.frameworks import FRAMEWORKS, Desk, recorded
from support.stage import MODES
from turnscope.model.findings import check_turn, rule


@rule("error")
def wrote(turn):
    yield from ((call, "It wrote") for call in turn.calls if call.tags.writes)


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
async def test_an_adapter_applies_a_users_rule_and_tells_of_it(framework, tmp_path):
    told = []
    adapter = framework.adapter(MODES, store=tmp_path, rules=[wrote], on_finding=told.append)
    await framework.run(adapter, Desk(), "R W")
    assert [(finding.rule, finding.positions) for finding in told] == [("wrote", (1,))]
    assert [finding.rule for finding in check_turn(recorded(adapter, tmp_path)[0])] == ["wrote"]
