import pytest
from pydantic import ValidationError

from stillwatch.config.web import WebSettings
from stillwatch.errors import StillwatchError


@pytest.mark.parametrize(
    ("values", "expected_address"),
    [
        ({}, ("127.0.0.1", 8099)),
        ({"password_file": "password"}, ("0.0.0.0", 8099)),
        ({"listen": "localhost:9000"}, ("127.0.0.1", 9000)),
        ({"listen": "[::1]:9000"}, ("::1", 9000)),
    ],
)
def test_address_is_loopback_unless_password_is_set(values, expected_address):
    assert WebSettings.model_validate(values).address == expected_address


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"listen": "0.0.0.0:8099"}, "requires a password"),
        ({"listen": "[::]:8099"}, "requires a password"),
        ({"listen": 8099}, "an IP address and a port"),
        ({"listen": "porch.local:8099"}, "an IP address and a port"),
        ({"listen": "127.0.0.1:70000"}, "an IP address and a port"),
        ({"url": "porch.local"}, "http://porch.local:8099"),
        ({"url": "http://user:password@porch.local"}, "no login"),
    ],
)
def test_invalid_settings_are_refused(values, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        WebSettings.model_validate(values)


def test_event_url_keeps_path_prefix():
    assert WebSettings(url="https://home.example/porch/").get_event_url("ab") == "https://home.example/porch/#/event/ab"
    assert WebSettings().get_event_url("ab") is None


@pytest.mark.parametrize("text", ["", "short\n", "first line\nsecond line\n"])
def test_invalid_password_file_is_refused(tmp_path, text):
    (tmp_path / "password").write_text(text)
    with pytest.raises(StillwatchError, match="one line of 8 to 256"):
        WebSettings(password_file=tmp_path / "password").read_password()
