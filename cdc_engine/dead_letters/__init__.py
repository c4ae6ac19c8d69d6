"""Failed calls, kept so that the stream can go on and they can be replayed later."""

from cdc_engine.dead_letters.letter import Letter
from cdc_engine.dead_letters.policy import DeadLetters, Replay

__all__ = ["DeadLetters", "Letter", "Replay"]
