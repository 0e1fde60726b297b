import numpy as np

from ridgesolve.tables import Table


def test_numbers_align_right_and_text_left():
    table = Table(["name", "value"], [["a", 1.5], ["longer", None], ["b", 10]], title="T", note="N")
    assert str(table).splitlines() == [
        "T",
        "name    value",
        "a         1.5",
        "longer      -",
        "b          10",
        "N",
    ]


def test_each_column_may_have_its_own_format():
    table = Table(["a", "b"], [[np.float64(0.5), 0.5]], float_format=".1e", formats={"b": ".2f"})
    assert str(table).split() == ["a", "b", "5.0e-01", "0.50"]


def test_names_stay_text_in_html():
    html = Table(["<b>"], [["a & <i>"]], title="<u>", note="<s>").to_html()
    assert html == (
        "<p>&lt;u&gt;</p><table><tr><th>&lt;b&gt;</th></tr>"
        "<tr><td>a &amp; &lt;i&gt;</td></tr></table><p>&lt;s&gt;</p>"
    )


def test_control_characters_are_shown_and_not_obeyed():
    assert str(Table(["a\nb"], [["\x1b[2J"], ["Größe"]])).split() == [r"a\nb", r"\x1b[2J", "Größe"]


def test_a_frame_holds_the_values_unformatted():
    frame = Table(["a\nb", "x"], [["row", 1 / 3]]).to_frame()
    assert frame.to_dict("records") == [{"a\nb": "row", "x": 1 / 3}]
