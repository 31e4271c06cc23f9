"""A CSV as people save it gives the clean result, or an error that shows the cell."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import blm

X = 1000.5 + 137.25 * np.arange(12)
Y = 5 + 2 * np.arange(12) + 7 * np.arange(12) % 5
SHOPS = ["north", "south", "caf\u00e9"] * 4
CALLS = {
    "column": lambda frame: blm.fit("y ~ x", frame),
    "dot": lambda frame: blm.fit("y ~ . - shop", frame),
    "code": lambda frame: blm.fit("y ~ I(2 * x / 2)", frame),
    "quoted": lambda frame: blm.fit("y ~ Q('x')", frame),
    "frame": lambda frame: blm.fit(frame[["x"]], frame["y"]),
    "array": lambda frame: blm.fit(frame["x"].to_numpy(), Y),
    "update": lambda frame: blm.fit("y ~ x", {"x": X[:3], "y": Y[:3]}).update(frame[3:]),
}


@pytest.fixture(params=[pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
def read(request):
    def read(x=X, shops=SHOPS):
        lines = [f'"{a}",{b},{c}' for a, b, c in zip(x, shops, Y, strict=True)]
        return request.param(io.BytesIO("\r\n".join(["x,shop,y", *lines]).encode()))

    return read


def one(cell):
    return [*map(str, X[:7]), cell, *map(str, X[8:])]


SPELLINGS = {
    **{cell: one(cell) for cell in ["?", ".", "-", "NA", "#DIV/0!", "1,961.25", "x", " 1961.25 "]},
    **{
        form: [form.format(x) for x in X] for form in ["{:,}", "${}", "{}%", "{} €", "{:e}", "{:+}"]
    },
    "decimal comma": [str(x).replace(".", ",") for x in X],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_numbers_are_read_or_the_cell_is_shown(read, spelling):
    cells = SPELLINGS[spelling]
    odd = [cell for cell, x in zip(cells, X, strict=True) if cell != str(x)]
    frame = read(cells)
    for name, call in CALLS.items():
        try:
            coef, message = call(frame).coef.mean, None
        except (TypeError, ValueError) as error:
            message = str(error)
        if message is None:
            assert_allclose(coef, np.polyfit(X, Y, 1)[::-1], err_msg=name)
        else:
            assert any(repr(c) in message for c in odd) or re.search("missing .* row [47]", message)
            assert "dummies" not in message


@pytest.mark.parametrize("cell", ["north ", "North", "north.", "cafe\u0301"])
def test_a_second_spelling_of_a_level_is_shown(read, cell):
    frame = read(shops=[*SHOPS[:-1], cell])
    with pytest.raises(ValueError, match=re.escape(repr(cell))):
        blm.fit("y ~ shop", frame)
    assert len(blm.fit("y ~ C(shop)", frame).names) == 4


def test_numerals_can_be_categories(read):
    frame = read(["1", "2", "3+"] * 4)
    with pytest.raises(TypeError, match=r"'3\+' at row 2.*C\(x\)"):
        blm.fit("y ~ x", frame)
    means = np.tile(Y.reshape(4, 3).mean(axis=0), 4)
    assert_allclose(blm.fit("y ~ C(x)", frame).predict(frame).mean, means)
    for x in [pd.Categorical(["1", "2", "3+"] * 4), ["1", "2", "3"] * 4]:
        assert_allclose(blm.fit("y ~ x", {"x": x, "y": Y}).predict({"x": x}).mean, means)


def test_text_among_numbers_in_one_column_is_shown():
    frame = pd.DataFrame({"x": [*X[:7], "?", *X[8:]], "y": Y})
    for name in ["column", "code", "frame", "array"]:
        with pytest.raises(TypeError, match=r"'\?' at row 7"):
            CALLS[name](frame)


@pytest.mark.parametrize("reader", [pl.read_csv, pl.scan_csv])
def test_a_file_with_only_a_header_has_no_rows(reader):
    with pytest.raises(ValueError, match="no rows with a value of the response 'y'"):
        blm.fit("y ~ x", reader(io.BytesIO(b"x,y\n")))
