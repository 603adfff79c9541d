"""INTERGROWTH-21st's postnatal standards for preterm infants, on arrays.

They are those of Villar and colleagues (Lancet Global Health, 2015). Each measurement, or its
logarithm, is normal given the sex and the postmenstrual age in weeks.
"""

import numpy as np

FIRST_WEEK, LAST_WEEK = 27, 64
SHORTEST_CM, LONGEST_CM = 35, 65
"""The range of weight-for-length."""
SCORES = ("zwei", "zlen", "zhc", "zwfl")
_LOGARITHMIC = ("zwei", "zlen")


def zscore(
    score: str, value: np.ndarray, boy: np.ndarray, weeks: np.ndarray, length: np.ndarray
) -> np.ndarray:
    """The score of a weight in kg, or of a length or a head in cm."""
    mean, sd = _normal(score, boy, weeks, length)
    return ((np.log(value) if score in _LOGARITHMIC else value) - mean) / sd


def measurement(
    score: str, z: np.ndarray, boy: np.ndarray, weeks: np.ndarray, length: np.ndarray
) -> np.ndarray:
    """The measurement that has the score `z`."""
    mean, sd = _normal(score, boy, weeks, length)
    return np.exp(mean + z * sd) if score in _LOGARITHMIC else mean + z * sd


def _normal(
    score: str, boy: np.ndarray, x: np.ndarray, length: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if score == "zwei":
        return (
            2.591277 - 0.01155 * np.sqrt(x) - 2201.705 / x**2 + 0.0911639 * boy,
            0.1470258 + (505.92394 - 140.0576 * np.log(x)) / x**2,
        )
    if score == "zlen":
        return (
            4.136244 - 547.0018 / x**2 + 0.0026066 * x + 0.0314961 * boy,
            0.050489 + (310.44761 - 90.0742 * np.log(x)) / x**2,
        )
    if score == "zhc":
        return 55.53617 - 852.0059 / x + 0.7957903 * boy, 3.0582292 + 3910.05 / x**2 - 180.5625 / x
    d = length / 10
    boys = 13.98383 + (203.5677 - 291.114 * np.log(d)) / d**2, np.exp(-1.830098 + 0.0049708 * d**3)
    girls = (
        50.32492 + 140.8019 / d - 167.906 / np.sqrt(d),
        0.2195888 + d**3 * (0.0033017 * np.log(d) - 0.0046046),
    )
    return np.where(boy, boys[0], girls[0]), np.where(boy, boys[1], girls[1])
