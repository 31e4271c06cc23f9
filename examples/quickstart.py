"""A tour of blm on two real data sets, which scikit-learn and statsmodels ship.

The first is the diabetes study of Efron, Hastie, Johnstone and Tibshirani: ten measurements of 442
patients, and the progression of their disease a year later. The second is Grunfeld's record of the
yearly investment of 11 firms.

Run ``python examples/quickstart.py [folder]`` to write the README's picture there, or to a new
temporary folder.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from statsmodels.datasets import grunfeld

import blm


def heading(text: str) -> None:
    print(f"\n{text}\n{'=' * len(text)}")


def fit_and_predict(patients: pd.DataFrame, folder: Path) -> None:
    heading("Fit a model, and predict a new patient")
    post = blm.fit("progression ~ age + bmi + bp", patients)
    print(post.summary())

    patient = {"age": 50, "bmi": 30, "bp": 95}
    print(f"\n95% intervals at {patient}")
    for whom, noise in [("one patient", True), ("the mean of all such patients", False)]:
        lower, upper = post.predict(patient, noise=noise).interval(0.95)
        print(f"  {lower:.0f} to {upper:.0f} for {whom}")

    picture = folder / "quickstart.png"
    blm.plot.predictive(post, patients, "progression").figure.savefig(picture, dpi=100)
    print(f"The predictions are drawn in {picture}")


def compare_priors(patients: pd.DataFrame) -> None:
    heading("Let a prior help when rows are few")
    seen, unseen = patients[:20], patients[20:]
    print(f"Ten columns, fitted to {len(seen)} patients and tested on the other {len(unseen)}")
    for prior in [blm.Flat(), blm.Ridge()]:
        forecast = blm.fit(seen, "progression", prior).predict(unseen)
        error = np.sqrt(np.mean((unseen["progression"] - forecast.mean) ** 2))
        covered = unseen["progression"].between(*forecast.interval(0.95)).mean()
        print(f"  {prior!r:8} error {error:.0f}, and the 95% intervals hold {covered:.0%}")


def select_columns(patients: pd.DataFrame) -> None:
    heading("Ask which columns matter")
    average = blm.average_models(patients, "progression")
    print("The probability that each belongs, over all 1,024 subsets of the columns")
    for name, probability in zip(average.names[1:], average.inclusion, strict=True):
        print(f"  {name:4}{probability:5.0%}")


def check_and_mend(firms: pd.DataFrame) -> None:
    heading("Check a model, and mend its intervals")
    post = blm.fit("log_invest ~ log_value", firms)
    for finding in post.diagnose(firms):
        print(f"- {finding}")

    clustered = blm.fit("log_invest ~ log_value", firms, noise=blm.Sandwich("firm"))
    print("\n95% intervals of the slope")
    for noise, fit in [("independent rows", post), ("rows clustered by firm", clustered)]:
        lower, upper = fit.coef["log_value"].interval(0.95)
        print(f"  {lower:.2f} to {upper:.2f} for {noise}")


def vary_by_firm(firms: pd.DataFrame) -> None:
    heading("Give each firm a level of its own")
    post = blm.fit("log_invest ~ log_value + (1 | firm)", firms)
    print(post.summary())

    print("\n95% intervals of investment at a market value of 500")
    for firm in ["IBM", "A new firm"]:
        forecast = post.predict({"log_value": np.log(500), "firm": firm})
        lower, upper = np.exp(forecast.interval(0.95))
        print(f"  {firm}: {lower:.0f} to {upper:.0f}")


def learn_as_rows_arrive(firms: pd.DataFrame) -> None:
    heading("Learn one row at a time")
    ibm = firms[firms["firm"] == "IBM"]
    stream = blm.fit("log_invest ~ log_value", ibm[:-5]).stream()
    print("IBM's investment, each year predicted from the years before it")
    for row in ibm[-5:].to_dict("records"):
        lower, upper = np.exp(stream.predict(row).interval(0.95))
        print(f"  {row['year']:.0f}: predicted {lower:.0f} to {upper:.0f}, was {row['invest']:.0f}")
        stream.update(row)


def main(folder: Path) -> None:
    patients = load_diabetes(as_frame=True, scaled=False).frame
    patients = patients.rename(columns={"target": "progression"})
    fit_and_predict(patients, folder)
    compare_priors(patients)
    select_columns(patients)

    firms = grunfeld.load_pandas().data
    firms[["log_invest", "log_value"]] = np.log(firms[["invest", "value"]])
    check_and_mend(firms)
    vary_by_firm(firms)
    learn_as_rows_arrive(firms)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="where to write the picture")
    folder = parser.parse_args().folder or Path(tempfile.mkdtemp(prefix="blm-quickstart-"))
    folder.mkdir(parents=True, exist_ok=True)
    main(folder)
