"""What the adapters share."""

import pytest
from sealbox import Client, VerificationError


def test_the_relay_lies(lying_server: None) -> None:
    with Client() as client, pytest.raises(VerificationError, match="stdout"):
        client.run("print('honest')")
