"""A stored turn with its verdict and lanes, which the preview and every action start from."""

import time

from ..model.report.verdict import stored_verdict
from ..storage import Store
from .timeline import lanes_of


class LoadedTurn:
    """Making one reads the store, so do it in a worker."""

    def __init__(self, store: Store, turn_id: str) -> None:
        self.record, self.loaded_at = store.load(turn_id), time.time_ns() // 1000
        self.name = self.record.response_id or self.record.id
        self.verdict = stored_verdict(store, self.record, self.loaded_at)
        self.lanes = lanes_of(self.record, self.verdict.findings, now=self.loaded_at)
