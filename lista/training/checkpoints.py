"""The hook through which a long loop saves its state and picks it up again."""

from contextlib import AbstractContextManager, nullcontext

from torch import Tensor

State = dict[str, Tensor]


class Checkpoints:
    """Keeps nothing. The commands pass a subclass that writes to the run folder."""

    def running(self) -> AbstractContextManager[None]:
        """Surrounds the loop, within which `due` is asked at every step."""
        return nullcontext()

    def load(self) -> State | None:
        return None

    def due(self) -> bool:
        """Whether the loop should call `save` now."""
        return False

    def save(self, state: State) -> None:
        """Keep `state`. May raise, to end the run at a point where nothing is lost."""
