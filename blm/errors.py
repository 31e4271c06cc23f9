"""The errors and warnings that are blm's own."""


class ImproperPosteriorError(ValueError):
    """The prior and the rows together leave a coefficient or the noise undetermined."""


class ImproperPosteriorWarning(UserWarning, RuntimeWarning):
    """Some of many models have no proper posterior, and so have NaN results."""


class ConvergenceWarning(UserWarning):
    """An iterative method stopped short of its tolerance."""


class BadIndexError(IndexError, ValueError):
    """There is no model or stream at an index."""


class TooLargeError(MemoryError, ValueError):
    """A result would not fit in this machine's memory."""


class NotOfferedError(AttributeError, TypeError, ValueError):
    """A result lacks a member that a `blm.Posterior` has. The message says what to do instead."""
