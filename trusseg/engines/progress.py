"""One progress bar for a whole run."""

from ignite.engine import Engine, Events
from tqdm import tqdm


def attach_progress(engine: Engine, name: str, total: int) -> None:
    """Count iterations across epochs, from where a resumed engine stands. Shown on a terminal only."""
    bar = tqdm(desc=name, total=total, initial=engine.state.iteration, disable=None, leave=False)
    engine.add_event_handler(Events.ITERATION_COMPLETED, lambda _: bar.update())
    engine.add_event_handler(Events.COMPLETED, lambda _: bar.close())
