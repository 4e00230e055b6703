"""A score as people read it, in a printed table or a page."""


def digits(value: float) -> str:
    """Four decimals, as in metrics.json, or three significant digits where those would show fewer."""
    return f"{value:z.4f}" if value == 0 or abs(value) >= 0.01 else f"{value:#.3g}"
