"""The command line, timed as whole processes."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest
from harness import digits, measure
from scipy import linalg

from ridgesolve import problems

ROWS, COLUMNS, LAM = 1_000_000, 20, 1.0
PEER_SCRIPT = f"""
import json, sys
import pandas
from sklearn.linear_model import Ridge
table = pandas.read_csv(sys.argv[1])
X, y = table.iloc[:, :-1], table.iloc[:, -1]
model = Ridge(alpha={LAM}).fit(X, y)
print(json.dumps({{"coef": dict(zip(X.columns, model.coef_)), "r2": model.score(X, y)}}))
"""
FITS = {
    "ridgesolve fit": ("ours", ["-m", "ridgesolve", "fit", "--json", "--lam", str(LAM)]),
    "pandas and scikit-learn": ("peer", ["-c", PEER_SCRIPT]),
}


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A CSV with every digit, and its solution by SciPy's QR, good to about 14 digits here."""
    X, y = problems.regression(ROWS, COLUMNS)
    path = tmp_path_factory.mktemp("cli") / "table.csv"
    pl.DataFrame(np.column_stack([X, y])).write_csv(path)
    stacked = np.vstack([X - X.mean(axis=0), LAM**0.5 * np.eye(COLUMNS)])
    coef = linalg.lstsq(stacked, np.r_[y - y.mean(), np.zeros(COLUMNS)], lapack_driver="gelsy")[0]
    yield path, coef
    path.unlink()


@pytest.mark.parametrize("contender", FITS)
def test_fit(benchmark, table, contender):
    (path, coef), (role, arguments) = table, FITS[contender]
    measure(
        benchmark,
        section="Command line",
        case=f"fit a CSV of {ROWS:,} x {COLUMNS}",
        contender=contender,
        role=role,
        call=partial(python, *arguments, path),
        accuracy=lambda record: digits(list(record["coef"].values()), coef),
    )


def test_default_comparison(benchmark):
    def worst_refined(record):
        worst = max(row["error"] for row in record["rows"] if row["variant"] == "refined")
        return f"refined errors up to {worst:.0e}"

    measure(
        benchmark,
        section="Command line",
        case="the default comparison (target: 3 seconds)",
        contender="ridgesolve compare",
        role="ours",
        call=partial(python, "-m", "ridgesolve", "compare", "--json"),
        accuracy=worst_refined,
    )
