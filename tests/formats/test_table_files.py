"""Tables that are written as CSV and as Parquet."""

import numpy as np
import pandas as pd
import pytest

from flowmodel.results.output import table_files
from flowmodel.results.output.files import write_files


def awkward(seed):
    rng = np.random.default_rng(seed)
    edges = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-4, 1e10, 1e15, 1e16, 2.0**53, -3.0, 5e-324, 9999999999.5]
    numbers = np.append(rng.normal(size=87) * 10 ** rng.uniform(-9, 18, 87), edges)
    words = np.array(["h1", "", "a,b", 'say "x"', "two\nlines", " é ", None, "1.0"], object)
    mixed = pd.Series([-1, 2.5, "x", None, True, [1, 2], {"a": 1}, np.nan], dtype=object)
    return pd.DataFrame(
        {
            "float": numbers,
            "whole": numbers.round(),
            "int": rng.integers(-(2**62), 2**62, 100),
            "gaps": pd.array(rng.choice(np.array([1, -2, None]), 100), "Int64"),
            "bool": rng.random(100) < 0.5,
            "a, heading": rng.choice(words, 100),
            "objects": pd.Series(rng.choice(words, 100), dtype=object),
            "mixed": mixed[rng.integers(8, size=100)].to_numpy(),
            "nothing": None,
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_csv_is_the_text_that_pandas_writes(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "ROWS_AT_ONCE", 37)
    whole = awkward(seed)
    for table in (whole, whole[:0], whole[["objects"]], pd.concat([whole[:5], whole[50:]])):
        write_files({tmp_path / "t.csv": table})
        assert (tmp_path / "t.csv").read_bytes().decode() == table.to_csv(index=False, lineterminator="\n")


def test_only_csv_marks_formulas_and_only_in_text(tmp_path):
    table = pd.DataFrame({"=a": ["=1+1", "-x", "@y,z"], "b": [-1, "+2", "\rq"], "c": -0.5})
    write_files({tmp_path / "t.csv": table, tmp_path / "t.parquet": table})
    lines = ["'=a,b,c", "'=1+1,-1,-0.5", "'-x,'+2,-0.5", '"\'@y,z","\'\rq",-0.5', ""]
    assert (tmp_path / "t.csv").read_bytes().decode() == "\n".join(lines)
    assert pd.read_parquet(tmp_path / "t.parquet")["=a"].tolist() == ["=1+1", "-x", "@y,z"]


def test_parquet_keeps_values_and_types(tmp_path):
    table = awkward(0).assign(
        counts=pd.Series([1, None] * 50, dtype=object), huge=pd.Series([2**70, 1] * 50, dtype=object)
    )
    write_files({tmp_path / "t.parquet": table})
    back = pd.read_parquet(tmp_path / "t.parquet")
    same = ["float", "whole", "int", "bool"]
    pd.testing.assert_frame_equal(back[same], table[same], check_exact=True)
    for name in ("gaps", "counts", "a, heading", "objects", "nothing"):
        assert back[name].dropna().to_dict() == table[name].dropna().to_dict()
    for name in ("mixed", "huge"):
        assert back[name].dropna().to_dict() == table[name].dropna().map(str).to_dict()
