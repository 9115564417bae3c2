import pytest

from support.tui import BOOKING, DECLINED, SEARCH, stocked, turn


@pytest.fixture(scope="session")
def bookings(tmp_path_factory):
    """Five turns, of which the second is the incident. No test changes them."""
    return stocked(
        tmp_path_factory.mktemp("bookings"),
        turn(1, SEARCH, "gather", conversation="first"),
        turn(2, DECLINED, "gather", conversation="first", context={"user": "u7"}),
        turn(3, BOOKING, "gather", conversation="second", attributes={"team": "on call"}),
        turn(4, DECLINED, conversation="third", model="model-b"),
        turn(5, SEARCH + BOOKING, conversation="first", model="model-b", streamed=True),
    )
