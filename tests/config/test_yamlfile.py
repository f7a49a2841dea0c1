import pytest

from stillwatch.config.yamlfile import read_yaml
from stillwatch.errors import StillwatchError


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Mine\r\ndevice:\xa0porch\r\nmqtt:\r\n  url: a\r\n", "line 2 is not YAML: it has a no-break space"),
        ("```yaml\ndevice: porch\n```\n", "line 1 is not YAML: it has a backtick"),
        ("# My\xa0porch\ndevice: a: b\n", "line 2 is not YAML: check its indentation"),
    ],
)
def test_syntax_error_identifies_characters_pasted_from_a_web_page(tmp_path, text, cause):
    (tmp_path / "site.yaml").write_bytes(text.encode())
    with pytest.raises(StillwatchError, match=cause):
        read_yaml(tmp_path / "site.yaml")
