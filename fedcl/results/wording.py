"""Phrases that every table and figure shares."""

import math

import pandas as pd

PRIVILEGED_NOTE = "Privileged baselines pool patient data, which real hospitals cannot do."
RESEARCH_USE = (
    "For research only. This is not a medical device, and must not guide the care of any patient."
)
LEAKAGE_NOTE = (
    "The tests try to tell a site's training patients from its test patients. Chance is an AUC of "
    "0.5, and 1% found at 1% false alarms. Change is since the model left the site. Intervals are "
    "95%, over patients. A stronger test could find more."
)


def marked(strategy: str, privileged: bool) -> str:
    return f"{strategy} (privileged)" if privileged else strategy


def with_deviation(mean: float, deviation: float, style: str) -> str:
    if math.isnan(mean):
        return ""
    if math.isnan(deviation):
        return format(mean, style)
    return f"{mean:{style}}±{deviation:{style.lstrip('+')}}"


def with_interval(value: float, low: float, high: float, style: str = ".3f") -> str:
    if math.isnan(value):
        return ""
    return format(value, style) + ("" if math.isnan(low) else f" ({low:{style}} to {high:{style}})")


def privacy_note(spent: pd.DataFrame) -> str:
    one, together = spent["epsilon"].max(), spent["study_epsilon"].max()
    return (
        f"Each model is differentially private for its training patients, with epsilon {one:.2f} "
        f"and delta {spent['delta'].max():g}. The models of these results together spend up to "
        f"{together:.2f} at a site. Scores and counts are exact, and outside the guarantee. "
        "A simulated site without a ledger of its own takes its noise from the seed, and anyone "
        "who knows that could remove it."
    )
