"""A finding advises only what is not in place yet, and blames only what ran."""

import pytest

from support.shop import CHARGE, EMAIL, REFUND, Shop, run
from turnscope.model.verdict import verdict_of
from turnscope.replay import explore
from turnscope.tracer.scripted import reply


@pytest.mark.parametrize("trouble", ["hang", OSError()])
@pytest.mark.parametrize("keyed", [True, False])
async def test_only_a_tool_without_a_key_is_told_to_take_one(trouble, keyed):
    turn = await run(Shop(trouble).executor(keyed=keyed, refund={"timeout": 0.01}), REFUND)
    (finding,) = turn.findings
    assert ("idempotency key" in finding.fix) != keyed


async def test_a_stored_result_is_no_write_after_a_failure(tmp_path):
    response = reply([CHARGE, EMAIL])
    with Shop().executor(store=tmp_path, once=True) as executor:
        await executor.run(response)
        assert explore((await executor.run(response)).record).clear


async def test_a_broken_approver_is_not_shown_as_a_plain_denial():
    executor = Shop().executor(refund={"needs_approval": True}, approver=lambda call: 1 / 0)
    (write,) = verdict_of((await run(executor, REFUND)).record).writes
    assert "the approver raised ZeroDivisionError" in write.note
