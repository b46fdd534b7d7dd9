"""Phrases that every table and figure shares."""

import math

PRIVILEGED_NOTE = "Privileged baselines pool patient data, which real hospitals cannot do."


def marked(strategy: str, privileged: bool) -> str:
    return f"{strategy} (privileged)" if privileged else strategy


def with_deviation(mean: float, deviation: float, style: str) -> str:
    if math.isnan(mean):
        return ""
    if math.isnan(deviation):
        return format(mean, style)
    return f"{mean:{style}}±{deviation:{style.lstrip('+')}}"
