"""What `lista` raises and warns of."""


class InputError(ValueError):
    """Data, a file or an option that cannot be used. The message names the cause."""


class ConvergenceWarning(UserWarning):
    """Some rows have no certificate at the tolerance asked for."""


class ZeroCodesWarning(UserWarning):
    """Alpha is so large that every code is zero."""
