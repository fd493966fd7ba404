"""When an update's gradients may be dropped. If they are not, the graph has to keep each of them as an output."""


class GradientUse:
    """What the latest update did with one optimiser."""

    def __init__(self) -> None:
        self.was_dropped = False
        self.begin()

    def begin(self) -> None:
        self.first = ""
        self.last = ""

    def note(self, call: str) -> None:
        self.first = self.first or call
        self.last = call

    def is_spent(self) -> bool:
        """Whether it began the gradients afresh and then used them, as `minimize` does."""
        return self.first == "zero_grad" and self.last == "step"

    def check(self) -> None:
        """Runs after each update, outside the compiler."""
        if self.was_dropped and self.first == "step":
            raise RuntimeError(
                "an optimiser stepped without zero_grad, but --compile had dropped the gradients of its earlier step. "
                "Call zero_grad after each step instead of before it, or run without --compile"
            )
        if self.first:
            self.was_dropped = self.is_spent()
