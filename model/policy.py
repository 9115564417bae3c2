"""A scheduling policy: a few independent switches, and the presets made of them."""

from typing import Final, Literal

import msgspec
from msgspec import Struct, structs

DEFAULT_CAP: Final = 10


class Policy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a turn's calls may be scheduled. The defaults are the `planned` preset."""

    start_early: Literal["reads", "all", "none"] = "reads"
    """Which calls may start while the response still streams."""
    overlap: Literal["safe", "all", "none"] = "safe"
    """Which calls may run at the same time."""
    skip_writes_after_failure: bool = True
    exclusive: Literal["ends_turn", "alone", "ignore"] = "ends_turn"
    """`ends_turn` defers the calls after an exclusive one; `alone` defers those before it too."""
    honour_touches: bool = True
    honour_aborts: bool = True
    max_concurrency: int | Literal["auto"] | None = "auto"
    """Calls running at once in a turn. `auto` is `$MAX_TOOL_CONCURRENCY`, else 10."""
    result_order: Literal["call", "completion"] = "call"

    @classmethod
    def of(cls, policy: "Policy | str") -> "Policy":
        """The preset of that name, or the policy itself once its switches are checked."""
        if isinstance(policy, str):
            if policy not in PRESETS:
                raise ValueError(f"unknown policy {policy!r}; use one of {', '.join(PRESETS)}")
            return PRESETS[policy]
        if isinstance(policy.max_concurrency, int) and policy.max_concurrency < 1:
            raise ValueError(f"max_concurrency must be at least 1, not {policy.max_concurrency}")
        try:
            return msgspec.convert(structs.asdict(policy), cls)
        except msgspec.ValidationError as error:
            raise ValueError(f"invalid policy: {error}") from None

    @property
    def cap(self) -> int | None:
        return DEFAULT_CAP if self.max_concurrency == "auto" else self.max_concurrency

    @property
    def enforces_guards(self) -> bool:
        """`gather` stands for a naive runtime, so of the guards it enforces only approval."""
        return self.overlap != "all" or self.name != "gather"

    @property
    def name(self) -> str:
        """The preset with these switches, whatever the cap and result order; else `custom`."""
        return _PRESET_NAMES.get(_switches(self), "custom")


def _switches(policy: Policy) -> Policy:
    return structs.replace(policy, max_concurrency=None, result_order="call")


PRESETS: Final = {
    "planned": Policy(),
    "streaming": Policy(start_early="all", skip_writes_after_failure=False),
    "serial": Policy(start_early="none", overlap="none", max_concurrency=1),
    "gather": Policy(
        start_early="none",
        overlap="all",
        skip_writes_after_failure=False,
        exclusive="ignore",
        honour_touches=False,
        honour_aborts=False,
        max_concurrency=None,
    ),
}
_PRESET_NAMES: Final = {_switches(policy): name for name, policy in PRESETS.items()}
