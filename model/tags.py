"""What the scheduler knows about one call: its tool's options, resolved for its arguments."""

from typing import Literal

from msgspec import Struct

from .content import Key, Label

Mode = Literal["read", "write", "exclusive"]
OnInterrupt = Literal["cancel", "block"]


class Tags(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    mode: Mode | None = "write"
    """`None` where an imported trace does not say."""
    safe: bool = False
    """Whether the call may overlap other safe calls."""
    on_interrupt: OnInterrupt = "block"
    touches: Key[tuple[str, ...]] = ()
    aborts_siblings: bool = False
    identity: Key[str | None] = None
    """Calls to one tool with equal values are the same write. `None` means all the arguments."""
    idempotent: bool = False
    """Whether running this write twice does no harm. It is not set for a read, which never does."""
    requires: Label[tuple[str, ...]] = ()
    """The tools whose latest call in the conversation must have succeeded."""
    needs_approval: bool = False

    @classmethod
    def of(cls, mode: Mode | None) -> "Tags":
        """The tags of a tool that declares nothing but its mode."""
        return cls("read", True, "cancel") if mode == "read" else cls(mode)

    @property
    def writes(self) -> bool:
        """Whether the call is known to write. The scheduler also distrusts an unknown mode."""
        return self.mode == "write" or self.mode == "exclusive"

    @property
    def is_in_ledger(self) -> bool:
        """Whether an earlier run of the same response can bear on the call."""
        return self.mode != "read" or self.needs_approval

    def contends_with(self, other: "Tags") -> bool:
        """Whether the two calls share a resource that one of them may change."""
        both_read = self.mode == "read" and other.mode == "read"
        return not both_read and not set(self.touches).isdisjoint(other.touches)
