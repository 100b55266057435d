import pytest

from skyshot.cli.flags import with_flags


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("Give `label_field=`.", "Give --label-field."),
        ("Add `overwrite=True`.", "Add --overwrite."),
        ("As in `scale=(0, 0.275)`.", "As in --scale 0,0.275."),
        ('As in `crs="EPSG:32633"`.', "As in --crs EPSG:32633."),
        ('Try `settings={"lr": ...}`.', "Try --set lr=...."),
        ("Run `skyshot cache --clear`.", "Run `skyshot cache --clear`."),
    ],
)
def test_an_argument_is_shown_as_its_flag(python, shell):
    assert with_flags(python) == shell
