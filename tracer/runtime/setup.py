"""What all the turns of one executor or adapter share."""

from ...model import Policy
from ...storage import Recorder
from ..tools.toolbox import Toolbox
from ..tracing import LiveSpans
from .conversations import Conversations
from .once import Ledgers
from .shared_keys import SharedKeys
from .watcher import Watcher


class Setup:
    def __init__(
        self,
        toolbox: Toolbox,
        policy: Policy,
        recorder: Recorder | None,
        timeout: float | None,
        spans: LiveSpans | None = None,
        *,
        once: bool = False,
        record_messages: bool = True,
        watcher: Watcher,
    ) -> None:
        self.toolbox = toolbox
        self.policy = policy
        self.recorder = recorder
        self.timeout = timeout
        self.spans = spans
        self.once = once
        self.record_messages = record_messages
        self.conversations = Conversations(toolbox, record_messages=record_messages)
        self.keys = SharedKeys() if policy.honour_touches else None
        self.watcher = watcher
        self.ledgers = Ledgers(recorder)
