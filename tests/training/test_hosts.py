import pytest

from rollick.training.hosts import warn_if_exposed


@pytest.mark.parametrize(
    ("address", "is_exposed"),
    [
        ("127.0.0.1:7733", False),
        ("localhost:7733", False),
        ("[::1]:7733", False),
        ("0.0.0.0:7733", True),
        ("192.0.2.1:7733", True),
        ("first:7733", True),
    ],
)
def test_hosts_that_meet_beyond_loopback_are_told_that_it_is_open(address, is_exposed, capsys):
    warn_if_exposed(address)
    assert (f"{address} with no authentication" in capsys.readouterr().err) == is_exposed
