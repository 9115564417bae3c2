"""Turnscope's own words in the results that a model gets, by topic."""

from typing import Final

FORMAT_1_SENTENCES: Final = {
    "truncated": "Not run: the response ended before this call was complete.",
    "interrupted": "Not run: the turn was interrupted.",
    "paused": "Not run: the run was paused at an earlier call. Send it again if it still fits.",
    "model_error": "Not run: the response was cut off or failed.",
    "sibling_failed": "Not run: another call in this turn failed.",
    "prior_write_failed": "Not run: an earlier write failed. Deal with that failure first.",
    "stray": "Not run: an earlier write was given up on and is still running.",
    "exclusive_collapsed": "Not run: an exclusive call ran alone. Send it again if it still fits.",
    "error": "It failed.",
    "cancelled": "Stopped before it finished.",
    "running": "Still running when the turn was left.",
    "waiting": "Not started when the turn was left.",
    "lost": "No result is known for this call.",
    "unknown_effect": "It may have taken effect. Check before sending it again.",
    "image": "[an image, which this API cannot carry in a tool result]",
}
"""Never edit these: the digests of format 1 cover them. Reword a topic in `SENTENCES`."""

SENTENCES: Final = FORMAT_1_SENTENCES | {
    "stray": "Not run: an earlier write gave no result in time and is still running.",
    "unconfirmed_retry": "Not run: an earlier attempt at this same write may have taken effect. "
    "Check whether it did, and send it again only if it did not.",
    "requirement_not_met": "Not run: it requires a successful call to {tool} first.",
    "denied": "Not run: approval was denied.",
    "awaiting_approval": "Not run: the turn was paused for an approval. "
    "Send it again if it still fits.",
    "key_unavailable": "Not run: another call is using the same resource, and cannot be awaited.",
    "not_admitted": "Not run: it could not be recorded that this write starts.",
    "lost_run": "An earlier run started this write, and ended before its result was recorded.",
    "other_run": "The turn was stopped while another run of this response was under way.",
    "not_stored": "An earlier run completed this write. Its result was not stored.",
}
