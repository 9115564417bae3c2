import asyncio

import pytest

from support.sending import MODES, booking, post, protobuf
from support.tui import driving
from turnscope.integrations.receiver import Receiver


@pytest.mark.slow
async def test_received_spans_replace_the_instructions_and_then_complete_an_open_story(tmp_path):
    with Receiver(tmp_path, http="127.0.0.1:0", grpc=None, modes=MODES) as receiver:
        url, (response, charge, *rest) = receiver.http.url, booking(1)
        async with driving(tmp_path, poll_seconds=0.02, receiver=receiver) as tui:
            assert "● listening" in tui.lines[0]
            assert f"OTEL_EXPORTER_OTLP_ENDPOINT={url}" in tui.text
            await asyncio.to_thread(post, url, protobuf([response, charge]))
            await tui.see("1 conversation")
            await tui.press("enter")
            assert "card declined" in tui.line("✗ W charge_card")
            await asyncio.to_thread(post, url, protobuf(rest))
            await tui.see("write_after_failure")
