def total(prices: list[float], percent_off: float = 0) -> float:
    subtotal = sum(prices)
    return round(subtotal - percent_off, 2)
