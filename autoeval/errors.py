"""Errors whose message is meant for the user: each names the cause and the fix."""


class AutoEvalError(Exception):
    """The base of every error that AutoEval raises on purpose."""


class InputError(AutoEvalError, ValueError):
    """A file, name or setting cannot be used as given."""


class NoRows(InputError):
    """A table has column names and nothing under them."""


class RunError(AutoEvalError, RuntimeError):
    """The input was fine, but the work could not be finished or its result cannot be trusted."""


class NoScore(RunError):
    """Too few of a target's battles could be judged."""


class CapReached(RunError):
    """The run stopped before passing a cap on its spending. It can be resumed."""
