"""Times and sizes in words."""


def duration(seconds: float) -> str:
    scale, unit = _unit_for(seconds)
    return f"{_three_digits(seconds * scale)} {unit}"


def span(low: float, high: float, centre: float) -> str:
    """Two times, in the unit that `duration` gives the centre."""
    scale, _ = _unit_for(centre)
    return f"{_three_digits(low * scale)} to {_three_digits(high * scale)}"


def size(number: int) -> str:
    power = min(3, max(0, number.bit_length() - 1) // 10)
    return f"{number / 1024**power:.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _unit_for(seconds: float) -> tuple[float, str]:
    if seconds >= 0.9995:  # what would be rounded to 1000 takes the next unit
        return 1, "s"
    return (1e3, "ms") if seconds >= 0.0009995 else (1e6, "us")


def _three_digits(number: float) -> str:
    return f"{number:.3g}" if number < 999.5 else f"{number:.0f}"
