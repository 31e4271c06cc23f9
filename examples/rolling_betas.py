"""Drifting betas of ten large US stocks, from their closing prices of 2013 to 2018.

The daily returns, in per cent, ship with river as `datasets.SP500Stocks`. The market here is the
equally weighted portfolio of the ten, and a stock's beta is the slope of its return on that.
"""

import numpy as np
import pandas as pd
from river.datasets import SP500Stocks

import blm

YEAR = 250  # trading days
TRAINING = 3 * YEAR


def load_returns() -> pd.DataFrame:
    frame = pd.read_csv(SP500Stocks().path, index_col="date", parse_dates=True)
    return frame.drop(columns="next_day_return")


def show_betas(returns: pd.DataFrame, market: np.ndarray) -> None:
    """Look back: each day's beta uses the days after it too."""
    fits = blm.rolling(market, returns.to_numpy(), drift="auto", smooth=True, times=returns.index)
    betas = pd.DataFrame(fits.coef.mean[..., 1], index=returns.index, columns=returns.columns)
    print("Betas at each year's end")
    print(betas[:"2017"].resample("YE").last().round(2).to_string())

    lower, upper = fits.coef.interval(0.95)
    yearly = np.sqrt(365 * fits.drift[:, 1] * fits.noise_var.mean[-1])
    print(f"\nWith 95% intervals on {returns.index[-1]:%d %B %Y}, and a typical year's change")
    for j, stock in enumerate(returns.columns):
        beta, low, high = betas[stock].iloc[-1], lower[-1, j, 1], upper[-1, j, 1]
        print(f"  {stock:<5}{beta:5.2f}  ({low:.2f} to {high:.2f})  ±{yearly[j]:.2f}")


def compare_memories(returns: np.ndarray, market: np.ndarray) -> None:
    """Score each model on days that it had not seen, given the market's return on the day."""
    drift = blm.rolling(market[:TRAINING], returns[:TRAINING], drift="auto").drift
    print("\nModel                 Mean log score  Inside the 95% interval")
    for label, options in {
        "60-day window": {"window": 60},
        "250-day window": {"window": YEAR},
        "Every day so far": {},
        "Drift": {"drift": drift},
        "Drift and volatility": {"drift": drift, "noise_half_life": 30},
    }.items():
        forecast = blm.rolling(market, returns, **options).forecast
        lower, upper = forecast.interval(0.95)
        inside = (lower <= returns) & (returns <= upper)
        score = forecast.logpdf(returns)
        print(f"{label:<22}{score[TRAINING:].mean():14.3f}{inside[TRAINING:].mean():25.1%}")


def main() -> None:
    returns = load_returns()
    market = returns.mean(axis="columns").to_numpy()
    show_betas(returns, market)
    compare_memories(returns.to_numpy(), market)


if __name__ == "__main__":
    main()
