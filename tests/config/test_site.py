import unicodedata
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.config.site import Broker, Camera, load_site
from stillwatch.errors import StillwatchError

VALID_SITE = """device: porch
mqtt:
  url: mqtt://broker.lan
cameras:
  entrée:
    source: rtsp://admin:hunter2@camera.lan/sub
    model: models/yard
"""


@pytest.fixture
def site_loader(tmp_path):
    def load_from_text(text, encoding="utf-8"):
        (tmp_path / "site.yaml").write_bytes(text.encode(encoding))
        return load_site(tmp_path / "site.yaml")

    return load_from_text


def test_paths_are_relative_to_the_site_file(site_loader, tmp_path):
    site = site_loader(VALID_SITE)
    assert site.cameras["entrée"].model == tmp_path / "models/yard"
    assert site.mqtt.address == ("broker.lan", 1883)
    assert "hunter2" not in repr(site)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (VALID_SITE, "utf-8-sig"),
        (VALID_SITE, "utf-16"),
        (VALID_SITE.replace("\n", "\r\n\r\n"), "utf-8"),
        (VALID_SITE.replace("device", "Device").replace("mqtt:", "MQTT:", 1), "utf-8"),
        (unicodedata.normalize("NFD", VALID_SITE), "utf-8"),
        ("# My porch\n---\n" + VALID_SITE + "    sensitivity:\n", "utf-8"),
    ],
)
def test_encoding_and_formatting_variants_load_identically(site_loader, text, encoding):
    assert site_loader(text, encoding) == site_loader(VALID_SITE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VALID_SITE.replace("model:", "modle:"), "cameras.entrée: 'modle' is unknown. Did you mean model?"),
        (VALID_SITE.replace("    source", "\tsource"), "line 6 is not YAML: it has a tab"),
        (VALID_SITE + "    model: other\n", "line 8: this key is repeated"),
        (VALID_SITE + "    sensitivity: 3\n", "sensitivity: Input should be less than or equal to 2"),
        (VALID_SITE + "    ignore: [[[0, 0], [640, 0], [640, 50]]]\n", "points are fractions of the"),
        (VALID_SITE.replace("porch", "a/#"), "no /, + or #"),
        (VALID_SITE.replace("mqtt://", "http://u:hunter2@"), "mqtt://host:1883"),
        (VALID_SITE.replace("hunter2", "hunter2/x"), "%2F"),
        (VALID_SITE.replace("source: rtsp", 'source: "rtsp'), "is not YAML"),
        (VALID_SITE.replace("source: ", "").replace("/sub", "/sub:"), "a key is unknown"),
        (VALID_SITE + "".join(f"  c{index}: {{source: a}}\n" for index in range(40)), "at most 32"),
        (VALID_SITE + "    ignore: [" + "[[0, 0], [1, 0], [1, 1]]," * 70 + "]", "at most 64"),
        (VALID_SITE + "    ignore: [[" + "[0, 0], [1, 0], [1, 1]," * 70 + "]]", "at most 200"),
        (VALID_SITE + "    password_file: !secret yard\n", "line 8: tags such as !secret"),
        (VALID_SITE.replace("admin", "${USER}"), "name that in password_file"),
        (VALID_SITE + "    <<: nothing\n", "<< merges only"),
        (VALID_SITE + "    upside_down: true\n", "are for rpicam"),
        (VALID_SITE + "    ca_file: a.pem\n", "ca_file needs TLS"),
        (VALID_SITE.replace("rtsp", "rtsps") + "    ca_file: a.pem\n    verify_certificate: no\n", "has no effect"),
        (VALID_SITE + "    rotate: -90\n", "rotate: write 90, 180 or 270"),
        ("", "device: this key is required"),
        ("[" * 5000, "nests over"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1]\n"
            + "".join(
                f"{anchor}: &{anchor} [{f'*{alias},' * 9}]\n"
                for alias, anchor in zip("abcdefg", "bcdefgh", strict=True)
            ),
            "expands",
        ),
        ("#" * 300_000, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_error_names_the_cause_and_omits_the_password(site_loader, text, cause):
    with pytest.raises(StillwatchError) as exc_info:
        site_loader(text)
    assert cause in str(exc_info.value)
    assert "hunter2" not in str(exc_info.value)


def test_explicit_keys_override_keys_merged_from_an_anchor(site_loader):
    anchor_yaml = "x-usual: &usual {sensitivity: 1.5, transport: udp}\n"
    camera = site_loader(anchor_yaml + VALID_SITE + "    transport: tcp\n    <<: *usual\n").cameras["entrée"]
    assert (camera.sensitivity, camera.transport) == (1.5, "tcp")


def test_name_that_is_a_yaml_boolean_stays_a_string(site_loader):
    assert list(site_loader(VALID_SITE.replace("entrée", "no")).cameras) == ["no"]


@given(st.text("ab@#+%?:/ é", min_size=1))
def test_percent_encoded_password_round_trips(password):
    url = urlsplit(Camera(source=f"rtsp://admin:{quote(password, safe='')}@camera.lan:554/a?b=c@d").resolve_source())
    assert (unquote(url.password), url.hostname, url.query) == (password, "camera.lan", "b=c@d")


def test_unescaped_password_is_percent_encoded():
    assert (
        Camera(source="rtsp://admin:p@s#s+%@camera.lan/a").resolve_source()
        == "rtsp://admin:p%40s%23s%2B%25@camera.lan/a"
    )


@pytest.mark.parametrize(
    ("url", "should_match"),
    [
        ("mqtt://a:1883/", True),
        ("MQTT://a", True),
        ("mqtts://a:1883", False),
        ("mqtt://b", False),
        ("mqtt://u:p@a", False),
    ],
)
def test_broker_matches_only_equivalent_urls(url, should_match):
    assert Broker(url="mqtt://a", username="porch").matches_url(Broker(url=url)) == should_match


@pytest.mark.parametrize(
    "name",
    [
        "حیاط\u200cخلوت",
        "👨\u200d👩\u200d👧",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "玄関\u3000前",
        "\U0001faff",
    ],
    ids=["non-joiner", "joiner", "emoji tags", "ideographic space", "newer than this Python's Unicode"],
)
def test_names_in_any_script_are_accepted(site_loader, name):
    assert list(site_loader(VALID_SITE.replace("entrée", name)).cameras) == [name]


@pytest.mark.parametrize("name", [r"\u200d", r"a\tb", r"a\u2028b", r"a\u202eb", r"a\ufdd0", r"a\U0001ffff"])
def test_invisible_names_and_control_characters_are_rejected(site_loader, name):
    with pytest.raises(StillwatchError, match="printable characters"):
        site_loader(VALID_SITE.replace("entrée", f'"{name}"'))


def test_parameters_file_must_define_every_placeholder(tmp_path):
    camera = Camera(source="http://camera.lan/v?user={user}&pwd={pwd}", parameters_file=tmp_path / "parameters")
    with pytest.raises(StillwatchError, match="parameters_file is missing"):
        camera.resolve_source()
    camera.parameters_file.write_text("user=admin\n")
    with pytest.raises(StillwatchError, match=r"no value for \{pwd}"):
        camera.resolve_source()
    camera.parameters_file.write_bytes(b"user=admin\r\npwd=a=b\r\n")
    assert camera.resolve_source() == "http://camera.lan/v?user=admin&pwd=a=b"
