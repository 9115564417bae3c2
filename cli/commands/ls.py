"""`turnscope ls`: the recorded turns or conversations, newest first."""

import sys
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Final

from cyclopts import Parameter

from ...integrations.listing import searching, summary_as_data
from ...model.wording import count
from ...storage import Sort, Store
from ..options import NO_FILTERS, Filters, JsonOption, StoreOption
from ..output import print_json
from ..reports.listing import print_conversations, print_turns

_SCREENFUL: Final = 50


def run(
    search: Annotated[str | None, Parameter(name="ID_OR_TEXT")] = None,
    /,
    *,
    conversations: Annotated[bool, Parameter(alias="-c", show_default=False)] = False,
    limit: Annotated[int | None, Parameter(alias="-n")] = None,
    offset: int = 0,
    sort: Sort = "time",
    reverse: bool = False,
    policy: Annotated[str | None, Parameter(group="Filters")] = None,
    filters: Filters = NO_FILTERS,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """List turns or conversations, newest first.

    Parameters
    ----------
    search
        The start of a turn, response, call or trace ID. If no ID fits, a text to search for.
    conversations
        List the conversations that hold a matching turn.
    limit
        How many to list; 0 lists all. Default: 50, or all with --json.
    offset
        How many to pass over first.
    sort
        What to sort by, greatest first.
    reverse
        Least first.
    policy
        Short for --recorded-policy.
    """
    opened = Store(store)
    wanted = filters.to_filter()
    wanted = replace(wanted, policy=policy or wanted.policy)
    if search is not None:
        wanted = searching(opened, wanted, search)
    if limit is None and not json:
        limit = _SCREENFUL
    page: dict[str, Any] = {"limit": limit or None, "offset": offset, "sort": sort}
    if conversations:
        listed = opened.conversations(wanted, descending=not reverse, **page)
        noun, total = "conversation", opened.count_conversations
        show = partial(print_conversations, listed)
    else:
        listed = opened.turns(wanted, descending=not reverse, **page)
        noun, total, show = "turn", opened.count, partial(print_turns, listed)
    if json:
        print_json([summary_as_data(each) for each in listed])
    elif not listed:
        print(f"No {noun}s match.", file=sys.stderr)
    else:
        show()
        if len(listed) == limit and (matches := total(wanted)) > offset + len(listed):
            print(f"{limit:,} of {count(matches, noun)}; --limit 0 lists all.", file=sys.stderr)
