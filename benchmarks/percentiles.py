"""The figures that sum up a list of delays."""

import math
import statistics


def p50_and_p99(milliseconds: list[float], prefix: str = "") -> dict[str, float]:
    ordered = sorted(milliseconds)
    return {
        f"{prefix}p50 ms": statistics.median(ordered),
        f"{prefix}p99 ms": ordered[math.ceil(0.99 * len(ordered)) - 1],
    }
