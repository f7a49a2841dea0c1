"""Property test: after random edits with random server delays, the saved file means what the page shows."""

import itertools
import random
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from stillwatch.config.schedule import DAYS
from stillwatch.config.site import load_site
from stillwatch_trainer.loopback import HOST, find_free_port
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.browser import emulate_screen, get_texts, launch_chromium, needs_chromium
from tests.helpers.detectors import make_tiny_detector
from tests.helpers.setup_client import run_delayed_server
from tests.helpers.setup_page import SetupPage

pytestmark = [pytest.mark.slow, needs_chromium]
ROUND_COUNT = 4
EDITS_PER_ROUND = 12
MAX_DELAY_S = 0.6
CELL_ORIGINS = list(itertools.product((0.05, 0.37, 0.69), (0.08, 0.56)))
"""Each shape stays in its own cell of the image, so that a pointer position identifies one corner."""
SITE_TEMPLATE = """device: porch
detector: detector
mqtt: {{url: "mqtt://{host}:{port}"}}
cameras:
  yard: &shared
    source: empty.mp4
    kinds:
      zone_entered: {{alert: true, zones: [gate]}}  # first comment
      loitering: {{after_s: 20}}
    zones:
      gate: {{points: [[0.05, 0.08], [0.25, 0.08], [0.15, 0.35]]}}
  drive:
    <<: *shared  # second comment
"""
READ_PAGE_SCRIPT = """
const select = (root, selector) => [...root.querySelectorAll(selector)];
const getValue = (root, selector) => root.querySelector(selector)?.value ?? null;
const stage = document.getElementById("stage");
const readPeriods = (root) => select(root, ".period").map((period) => [
  select(period, "[aria-pressed=true]").map((button) => button.textContent.toLowerCase()),
  select(period, "[type=time]").map((input) => input.value).join("-").replace(/-00:00/, "-24:00"),
]);
const readShape = (row) => ({
  group: row.className,
  name: getValue(row, ".name"),
  points: select(stage, `[data-shape="${row.dataset.shape}"][data-part=corner]`)
    .map(({cx, cy}) => [cx.baseVal.value / stage.clientWidth, cy.baseVal.value / stage.clientHeight]),
  mode: getValue(row, "[name=mode]"),
  labels: getValue(row, "[name=labels]"),
  periods: readPeriods(row),
  loitering_mode: getValue(row, "[data-rule=loitering] [name=mode]"),
  after_s: getValue(row, "[name=after_s]"),
});
return {
  name: getValue(document, "#rename"),
  animation: document.getElementById("animation").checked,
  shapes: select(document, "#shapes li").map(readShape),
  kind_modes: Object.fromEntries(
    select(document, "[data-kind]").map((row) => [row.dataset.kind, getValue(row, "select")])),
  loitering_labels: select(document, "[data-kind=loitering] [name=labels]:checked").map((input) => input.dataset.label),
};
"""


def get_mode(settings):
    if not settings.enabled:
        return "off"
    return "alert" if settings.alert else "silent"


def describe_shapes(camera):
    """Yield the meaning of each shape of `camera`, in the format of `READ_PAGE_SCRIPT`."""
    for group, kind in (("zones", "zone_entered"), ("lines", "line_crossed")):
        for name, shape in getattr(camera, group).items():
            settings = camera.resolve_kind_settings(kind, shape)
            periods = (settings.schedule or []) if get_mode(settings) == "alert" else []
            fields = {"group": group, "name": name, "points": shape.points, "mode": get_mode(settings)}
            fields["labels"] = ",".join(settings.labels)
            fields["periods"] = [[list(period.days), period.hours] for period in periods]
            if group == "zones":
                loitering = camera.resolve_kind_settings("loitering", shape)
                fields |= {"loitering_mode": get_mode(loitering), "after_s": f"{loitering.after_s:g}"}
            yield fields
    for group in ("ignore", "privacy"):
        yield from ({"group": group, "points": points} for points in getattr(camera, group))


def assert_shape_matches(shown_shape, expected_fields, tolerance):
    for key, expected_value in expected_fields.items():
        if key == "points":
            assert np.shape(shown_shape[key]) == np.shape(expected_value), shown_shape
            assert np.allclose(shown_shape[key], expected_value, atol=tolerance), shown_shape
        else:
            assert shown_shape[key] == expected_value, (key, shown_shape)


@dataclass
class ExpectedShape:
    """A shape's id on the page, and the values that the user gave it, in the format of `READ_PAGE_SCRIPT`."""

    id: str
    fields: dict = field(default_factory=dict)

    @property
    def selector(self):
        return f'#shapes li[data-shape="{self.id}"]'


class RandomEditor:
    """User who edits at random without waiting for the server, and records the result that each edit should have."""

    def __init__(self, page, rng):
        self.page = page
        self.rng = rng
        self.names = (f"name {number}" for number in itertools.count())
        self.adopt_page_state()

    def adopt_page_state(self):
        state = self.page.browser.execute_script(READ_PAGE_SCRIPT)
        self.camera_fields = {key: state[key] for key in ("name", "animation")}
        self.shapes = [
            ExpectedShape(shape_id, {key: shape[key] for key in ("group", "name", "points")})
            for shape_id, shape in zip(self.get_shape_ids(), state["shapes"], strict=True)
        ]

    def get_shape_ids(self):
        return self.page.browser.execute_script(
            "return [...document.querySelectorAll('#shapes li')].map(row => row.dataset.shape)"
        )

    def wait_for_server(self):
        self.page.should_wait = True
        self.page.wait_until_idle()
        self.page.should_wait = False

    def apply_random_edit(self):
        edits = [self.draw_shape] * 3 + [self.rename_camera, self.toggle_animation, self.edit_camera_kind, self.undo]
        for shape in self.rng.sample(self.shapes, min(len(self.shapes), 1)):
            shape_edits = [self.drag_corner, self.drag_corner, self.delete_shape]
            if shape.fields["name"]:
                shape_edits += [self.rename_shape] * 2 + [self.select_mode, self.select_labels, self.type_hours] * 2
            if shape.fields["group"] == "zones":
                shape_edits += [self.type_duration, self.add_corner]
            edits += [partial(edit, shape) for edit in shape_edits]
        self.rng.choice(edits)()

    def activate_control(self, selector):
        """Use the keyboard, since a response may move the control between aiming at it and clicking."""
        self.page.wait_for_element(selector).send_keys(Keys.SPACE)

    def type_value(self, selector, text):
        self.page.type_text(selector, text + self.rng.choice(["", Keys.ENTER, Keys.TAB]))

    def select_value(self, shape, key, value):
        menu = Select(self.page.wait_for_element(f"{shape.selector} [name={key}]"))
        if menu.first_selected_option.get_property("value") != value:
            self.page.browser.execute_script("document.activeElement.blur()")
            menu.select_by_value(value)
            shape.fields[key] = value

    def draw_shape(self):
        used_origins = [get_cell_origin(shape.fields["points"][0]) for shape in self.shapes]
        free_origins = [origin for origin in CELL_ORIGINS if origin not in used_origins]
        if not free_origins:
            return
        group = self.rng.choice(["zones", "zones", "lines", "ignore"])
        offsets = [(0, 0), (0.2, 0), (0.1, 0.27)][: 2 if group == "lines" else 3]
        points = (np.array(self.rng.choice(free_origins)) + offsets).tolist()
        self.activate_control(f"[data-group={group}]")
        for point in points:
            self.page.drag_pointer(point)
        fields = {"group": group, "points": points}
        if group == "lines":
            fields["mode"] = self.rng.choice(["alert", "silent"])
        self.activate_control({"alert": "#alert-line", "silent": "#count-line", None: "#finish"}[fields.get("mode")])
        [shape_id] = set(self.get_shape_ids()) - {shape.id for shape in self.shapes}
        shape = ExpectedShape(shape_id, fields)
        fields["name"] = next(iter(self.page.get_values(f"{shape.selector} .name")), None)
        self.shapes.append(shape)

    def delete_shape(self, shape):
        self.activate_control(f"{shape.selector} .delete")
        self.shapes.remove(shape)

    def drag_corner(self, shape):
        points = shape.fields["points"]
        origin = get_cell_origin(points[0])
        target = [origin[0] + self.rng.uniform(-0.03, 0.03), origin[1] + self.rng.uniform(-0.03, 0.03)]
        self.page.drag_pointer(points[0], (origin[0] + 0.05, origin[1] + 0.05), target)
        points[0] = target

    def add_corner(self, shape):
        points = shape.fields["points"]
        if len(points) == 3:
            midpoint = np.mean(points[1:], axis=0)
            self.page.drag_pointer(midpoint, midpoint + 0.02, midpoint + 0.05)
            points.insert(2, (midpoint + 0.05).tolist())

    def rename_shape(self, shape):
        if self.rng.random() < 0.3:
            self.type_value(f"{shape.selector} .name", "refused #1")
        shape.fields["name"] = next(self.names)
        self.type_value(f"{shape.selector} .name", shape.fields["name"])

    def select_mode(self, shape):
        shape.fields.pop("periods", None)
        self.select_value(shape, "mode", self.rng.choice(["alert", "silent", "off"]))

    def select_labels(self, shape):
        self.select_value(shape, "labels", self.rng.choice(["person", "vehicle", "person,animal"]))

    def type_hours(self, shape):
        for mode in ("silent", "alert"):
            self.select_value(shape, "mode", mode)
        Select(self.page.wait_for_element(f"{shape.selector} [name=times]")).select_by_value("night")
        start_hour, end_hour = self.rng.randint(1, 9), self.rng.randint(1, 9)
        self.page.wait_for_element(f"{shape.selector} [aria-label=From]").send_keys(f"0{start_hour}00A")
        self.page.wait_for_element(f"{shape.selector} [aria-label=Until]").send_keys(f"0{end_hour}30P")
        shape.fields["periods"] = [[list(DAYS), f"0{start_hour}:00-{end_hour + 12}:30"]]

    def type_duration(self, shape):
        shape.fields["after_s"] = str(self.rng.randint(2, 300))
        self.type_value(f"{shape.selector} [name=after_s]", shape.fields["after_s"])

    def rename_camera(self):
        self.camera_fields["name"] = next(self.names)
        self.type_value("#rename", self.camera_fields["name"])

    def toggle_animation(self):
        self.activate_control("#animation")
        self.camera_fields["animation"] = not self.camera_fields["animation"]

    def edit_camera_kind(self):
        """Change a setting that the zones inherit. Its controls exist only once the server has confirmed a zone."""
        if any(shape.fields["group"] == "zones" for shape in self.shapes):
            self.wait_for_server()
            mode = self.rng.choice(["alert", "silent"])
            Select(self.page.wait_for_element("[data-kind=loitering] select")).select_by_value(mode)
            self.page.browser.execute_script("document.querySelector('[data-kind=loitering] details').open = true")
            for label in self.rng.sample(["vehicle", "animal"], 2):
                self.activate_control(f"[data-kind=loitering] [data-label={label}]")

    def undo(self):
        self.activate_control("#undo")
        self.wait_for_server()
        self.adopt_page_state()


def get_cell_origin(point):
    return min(CELL_ORIGINS, key=lambda origin: np.hypot(*np.subtract(origin, point)))


def assert_page_matches_edits_and_file(editor, site_path):
    shown = editor.page.browser.execute_script(READ_PAGE_SCRIPT)
    shown_shapes = dict(zip(editor.get_shape_ids(), shown["shapes"], strict=True))
    assert shown_shapes.keys() == {shape.id for shape in editor.shapes}
    assert {key: shown[key] for key in editor.camera_fields} == editor.camera_fields
    for shape in editor.shapes:
        assert_shape_matches(shown_shapes[shape.id], shape.fields, tolerance=0.02)

    site = load_site(site_path)
    assert list(site.cameras) == get_texts(editor.page.browser, "#tabs button")[1:-1] == [shown["name"], "drive"]
    camera = site.cameras[shown["name"]]
    assert camera.animation == shown["animation"]
    for shown_shape, saved_fields in zip(shown["shapes"], describe_shapes(camera), strict=True):
        assert_shape_matches(shown_shape, saved_fields, tolerance=1e-4)
    assert shown["kind_modes"] == {kind: get_mode(camera.resolve_kind_settings(kind)) for kind in shown["kind_modes"]}
    if shown["loitering_labels"]:
        assert set(shown["loitering_labels"]) == set(camera.resolve_kind_settings("loitering").labels)


@pytest.mark.parametrize("seed", range(3))
def test_saved_file_means_what_page_shows(tmp_path, seed):
    Scene(3).save(tmp_path / "empty.mp4")
    make_tiny_detector(tmp_path / "detector")
    site_path = tmp_path / "site.yaml"
    site_path.write_text(SITE_TEMPLATE.format(host=HOST, port=find_free_port()))
    unedited_camera = load_site(site_path).cameras["drive"]
    delay_rng = random.Random(seed)
    with run_delayed_server(site_path) as server, launch_chromium(tmp_path) as browser:
        emulate_screen(browser, "desktop")
        page = SetupPage(browser, server.url)
        page.open_tab("yard")
        page.wait_for_element("#stage")
        page.click_element("#connection summary")
        server.get_delay_s = lambda: delay_rng.choice([0, delay_rng.uniform(0, MAX_DELAY_S)])
        editor = RandomEditor(page, random.Random(seed))
        for _ in range(ROUND_COUNT):
            page.should_wait = False
            for _ in range(EDITS_PER_ROUND):
                editor.apply_random_edit()
            page.should_wait = True
            page.save_site()
            assert_page_matches_edits_and_file(editor, site_path)
            assert load_site(site_path).cameras["drive"] == unedited_camera
            assert "# first comment" in site_path.read_text() and "# second comment" in site_path.read_text()
