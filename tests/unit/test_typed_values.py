import pytest

from compilecheck.errors import UsageError
from compilecheck.targets.values import Dim, convert, parse_dim


@pytest.mark.parametrize("text", ["n=1:8_192", "n=1e0:8.192e3", "n=1:2**13", " n = 1 : 8192 "])
def test_a_range_as_people_write_it(text):
    assert parse_dim(text) == Dim("n", (1, 8192))


@pytest.mark.parametrize("typed", ["1e4", "1E+4", "10_000", "10**4", "10000.0", 1e4])
def test_a_whole_number_as_people_write_it(typed):
    value = convert("n", typed, [8])
    assert (value, type(value)) == (10_000, int)


@pytest.mark.parametrize("text", ["1e-1", "2.5", "1.000", "8k", "nan", "inf", "1e999999999", "9**9**9", "2**"])
def test_what_is_no_whole_number_is_refused(text):
    with pytest.raises(UsageError, match="takes a whole number"):
        convert("n", text, [8])
    with pytest.raises(UsageError, match="Cannot read the range"):
        parse_dim(f"1:{text}")


def test_other_types_keep_their_meaning():
    assert [convert("p", "1e4", [example]) for example in (0.5, "name")] == [10_000.0, "1e4"]
