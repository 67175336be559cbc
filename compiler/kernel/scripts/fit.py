"""Derives the maths library's polynomials by Remez exchange.

    uv run --with mpmath fit.py > ../src/maths/coefficients.rs && cargo fmt

Coefficients are rounded one at a time, lowest first, and the rest are fitted again, so that
they make up for the rounding. Each reported error is relative to the final function.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpmath import mp

mp.prec = 200
GRID = 400
Real = Any
Function = Callable[[Real], Real]


@dataclass
class Fit:
    name: str
    meaning: str
    target: Function
    # How much the final function changes, relatively, with the polynomial.
    weight: Function
    interval: tuple[float, float]
    # For f32 and for f64.
    degrees: tuple[int | None, int | None]
    double_interval: tuple[float, float] | None = None


def alternating_extrema(errors: list[Real], count: int) -> list[int]:
    peaks: list[int] = []
    for i, error in enumerate(errors):
        if not peaks or (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(
    xs: list[Real], ys: list[Real], ws: list[Real], nodes: list[int]
) -> list[Real]:
    """The polynomial of `len(nodes) - 1` terms with the least weighted error."""
    terms = len(nodes) - 1
    for _ in range(12):
        rows = [
            [xs[i] ** k for k in range(terms)] + [(-1) ** j / ws[i]]
            for j, i in enumerate(nodes)
        ]
        found = list(mp.lu_solve(rows, [ys[i] for i in nodes]))[:terms]
        errors = [w * (horner(found, x) - y) for x, y, w in zip(xs, ys, ws)]
        peaks = alternating_extrema(errors, terms + 1)
        if peaks == nodes or len(peaks) <= terms:
            break
        nodes = peaks
    return found


def horner(coefficients: list[Real], x: Real) -> Real:
    total = mp.zero
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def solve(fit: Fit, degree: int, bits: int) -> tuple[list[float], float]:
    low, high = (bits == 53 and fit.double_interval) or fit.interval
    turns = [mp.cospi((i + mp.mpf(0.5)) / GRID) for i in range(GRID)]
    xs = [low + (high - low) * (1 - turn) / 2 for turn in turns]
    ys, ws = [fit.target(x) for x in xs], [abs(fit.weight(x)) for x in xs]

    def error(candidate: list[Real]) -> Real:
        return max(abs(w * (horner(candidate, x) - y)) for x, y, w in zip(xs, ys, ws))

    def rounded(coefficient: Real) -> Real:
        with mp.workprec(bits):
            return +coefficient

    candidates: list[list[Real]] = []
    for fixed in range(min(degree + 1, 4)):
        head = candidates[-1][:fixed] if candidates else []
        rest = [(y - horner(head, x)) / x**fixed for x, y in zip(xs, ys)]
        weights = [abs(w * x**fixed) for x, w in zip(xs, ws)]
        count = degree + 2 - fixed
        nodes = [(2 * j + 1) * GRID // (2 * count) for j in range(count)]
        candidates.append(head + [rounded(c) for c in remez(xs, rest, weights, nodes)])
    best = min(candidates, key=error)
    return [float(c) for c in best], float(error(best))


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_tail(
    name: str, function: Function, reach: float, degrees: tuple[int | None, int | None]
) -> Fit:
    return Fit(
        name,
        f"`{name.lower()} x = x + x³ P(x²)`",
        of_square(lambda x: (function(x) - x) / x**3),
        of_square(lambda x: x**3 / function(x)),
        (0, reach**2),
        degrees,
    )


EXP_REACH, QUADRANT_REACH = 0.3467, 0.792
FITS = [
    Fit(
        "EXP",
        "`exp x = 1 + x P(x)`",
        lambda x: mp.expm1(x) / x,
        lambda x: x / mp.exp(x),
        (-EXP_REACH, EXP_REACH),
        (4, 10),
    ),
    Fit(
        "EXPM1",
        "`exp x - 1 = x + x² P(x)`",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        (-EXP_REACH, EXP_REACH),
        (4, 9),
    ),
    Fit(
        "EXP2",
        "`2^x = 1 + x P(x)`",
        lambda x: (2**x - 1) / x,
        lambda x: x / 2**x,
        (-0.5, 0.5),
        (4, 10),
    ),
    Fit(
        "SHORT_EXP2",
        "`2^x = 1 + x P(x)`, for results that become `f32`",
        lambda x: (2**x - 1) / x,
        lambda x: x / 2**x,
        (-0.5, 0.5),
        (None, 5),
    ),
    odd_tail("TANH", mp.tanh, EXP_REACH / 2, (1, 5)),
    Fit(
        "ERF",
        "`-log erfc x = x + x P(x)`",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        (0, 4),
        (7, 22),
        (0, 6),
    ),
    Fit(
        "LOG1P",
        "`log(1 + x) = x + x² P(x)`",
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
        (-0.25, 0.5),
        (7, None),
    ),
    Fit(
        "TWICE_ATANH",
        "`2 atanh x = 2x + x³ P(x²)`",
        of_square(lambda x: 2 * (mp.atanh(x) - x) / x**3),
        of_square(lambda x: x**3 / (2 * mp.atanh(x))),
        (0, 0.04),
        (None, 6),
    ),
    Fit(
        "SHORT_LOG2",
        "`log2((1 + x) / (1 - x)) = x P(x²)`, for results that become `f32`",
        of_square(lambda x: 2 * mp.atanh(x) / x / mp.ln2),
        of_square(lambda x: x * mp.ln2 / (2 * mp.atanh(x))),
        (0, 0.04),
        (None, 4),
    ),
    Fit(
        "LONG_ATANH",
        "`atanh x = x + x³ / 3 + x⁵ P(x²)`",
        of_square(lambda x: (mp.atanh(x) - x - x**3 / 3) / x**5),
        of_square(lambda x: x**5 / mp.atanh(x)),
        (0, 0.04),
        (3, 7),
    ),
    odd_tail("SIN", mp.sin, QUADRANT_REACH, (2, 5)),
    Fit(
        "COS",
        "`cos x = 1 + x² P(x²)`",
        of_square(lambda x: (mp.cos(x) - 1) / x**2),
        of_square(lambda x: x**2 / mp.cos(x)),
        (0, QUADRANT_REACH**2),
        (2, 5),
    ),
    odd_tail("TAN", mp.tan, QUADRANT_REACH, (5, 13)),
    odd_tail("ATAN", mp.atan, 1, (7, 18)),
    Fit("CBRT", "`∛x = P(x)`", mp.cbrt, lambda x: 1 / mp.cbrt(x), (0.375, 3), (4, 4)),
]


def truncated_parts(value: Real, bits: int, count: int) -> list[float]:
    parts = []
    for _ in range(count):
        parts.append(float(mp.fadd(value, 0, prec=bits, rounding="d")))
        value -= parts[-1]
    return parts


def emit(name: str, single: list[float], double: list[float]) -> None:
    print(
        f"pub const {name}: Series = Series {{ single: &{single}, double: &{double} }};\n"
    )


def main() -> None:
    print(
        "//! Written by `scripts/fit.py`. Polynomials start at their constant term.\n"
    )
    print("#![allow(clippy::approx_constant)]\n\nuse super::Series;\n")
    for fit in FITS:
        solved = [
            solve(fit, degree, bits) if degree else ([], 0.0)
            for degree, bits in zip(fit.degrees, (24, 53))
        ]
        errors = " and ".join(f"{error:.1e}" for _, error in solved if error)
        print(f"/// {fit.meaning}, to {errors}.")
        emit(fit.name, solved[0][0], solved[1][0])
    for name, value, count in [("LN_2", mp.ln2, 2), ("HALF_PI", mp.pi / 2, 3)]:
        print(
            "/// Positive terms of a sum, so that subtracting no multiple keeps a zero's sign."
        )
        emit(name, truncated_parts(value, 24, count), truncated_parts(value, 53, count))
    with mp.workprec(1400):
        digits = int(mp.floor(mp.ldexp(2 / mp.pi, 64 * 20)))
    words = ", ".join(
        f"{(digits >> 64 * i) % 2**64:#018x}" for i in reversed(range(20))
    )
    print(
        f"/// The binary fraction `2 / π`.\npub const TWO_OVER_PI: [u64; 20] = [{words}];"
    )


if __name__ == "__main__":
    main()
