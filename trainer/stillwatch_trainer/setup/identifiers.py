"""Stable ids of cameras and shapes. The page addresses its edits by id, so that they survive a rename or a removal."""

import secrets
from collections.abc import Iterator, Mapping, Sequence

from stillwatch.config.site import Site
from stillwatch.errors import StillwatchError
from stillwatch_trainer.setup.changes import Change, YamlMapping, get_value, normalise_name

ID_PREFIX = "#"
"""First character of every id. A name cannot contain it, so a path can mix ids and names."""
NAMED_GROUPS = ("zones", "lines")
MASK_GROUPS = ("ignore", "privacy")
KeyPath = tuple[str, ...]
"""Keys that lead to a camera or a shape in the site file. A mask's last key is its index."""


class IdRegistry:
    """Ids of the cameras and shapes in one version of the site file. They are never written to the file."""

    def __init__(self, paths_by_id: Mapping[str, KeyPath] | None = None) -> None:
        self._paths_by_id = dict(paths_by_id or {})

    def copy(self) -> "IdRegistry":
        """Return an independent registry with the same ids."""
        return IdRegistry(self._paths_by_id)

    def synchronise_with(self, site: Site, earlier_ids: "IdRegistry | None" = None) -> None:
        """Discard the ids of cameras and shapes that `site` lacks, and assign an id to each one that has none.

        That is its id in `earlier_ids` if possible, so that a camera keeps its id when its creation is reapplied.
        """
        unused_ids = {
            path: entity_id
            for path, entity_id in (earlier_ids or self).get_ids_by_path().items()
            if entity_id not in self._paths_by_id
        }
        ids_by_path = unused_ids | self.get_ids_by_path()
        self._paths_by_id = {
            ids_by_path.get(path) or ID_PREFIX + secrets.token_hex(6): path for path in _iter_paths(site)
        }

    def discard_modified_masks(self, old_site: Site, new_site: Site) -> None:
        """Discard the id of each mask whose index holds other points in `new_site`, since it may be another mask."""
        new_masks = dict(_iter_masks(new_site))
        modified_paths = {path for path, points in _iter_masks(old_site) if new_masks.get(path) != points}
        self._paths_by_id = {key: path for key, path in self._paths_by_id.items() if path not in modified_paths}

    def get_ids_by_path(self) -> dict[KeyPath, str]:
        """Return the id of every camera and shape."""
        return {path: entity_id for entity_id, path in self._paths_by_id.items()}

    def resolve_key(self, key: str) -> str:
        """Return the current name or index for `key` if it is an id, and otherwise `key`."""
        if not key.startswith(ID_PREFIX):
            return key
        if key not in self._paths_by_id:
            raise StillwatchError("That camera or shape no longer exists.")
        return self._paths_by_id[key][-1]

    def resolve_change(self, change: Change, values: YamlMapping) -> Change:
        """Return `change` with names in place of ids, and update the registry as if it had been applied to `values`."""
        if change.is_new:
            self._register_shape(change, values)
        path = [self.resolve_key(key) for key in change.path]
        if len(path) > 3 and path[2] in MASK_GROUPS:
            return self._resolve_mask_change(change, path, values)
        if change.name is not None and not change.is_new:
            self._move_entity(tuple(path), (*path[:-1], normalise_name(change.name)))
            return Change(path=path, name=change.name)
        value = change.value
        if path[-1] == "zones" and isinstance(value, list):
            value = [self.resolve_key(str(zone)) for zone in value]
        return Change(path=path, value=value)

    def _register_shape(self, change: Change, values: YamlMapping) -> None:
        """Assign the last key of `change.path` as the id of the shape that `change` creates."""
        *parent_keys, shape_id = change.path
        parent_path = [self.resolve_key(key) for key in parent_keys]
        is_shape_path = len(parent_path) == 3 and parent_path[2] in NAMED_GROUPS + MASK_GROUPS
        if not is_shape_path or not shape_id.startswith(ID_PREFIX) or shape_id in self._paths_by_id:
            raise StillwatchError("is_new requires the path of a shape, ending in an unused id.")
        if parent_path[2] in MASK_GROUPS:
            key = str(len(get_value(values, parent_path) or ()))
        else:
            key = normalise_name(change.name or "")
            if get_value(values, [*parent_path, key]) is not None:
                raise StillwatchError(f"The name {key} is already in use. Choose another.")
        self._paths_by_id[shape_id] = (*parent_path, key)

    def _resolve_mask_change(self, change: Change, path: Sequence[str], values: YamlMapping) -> Change:
        """Return a change of the whole list of masks, for a `change` that adds, moves or removes one mask."""
        if not change.path[3].startswith(ID_PREFIX):
            raise StillwatchError("A mask must be addressed by its id.")
        group_path = tuple(path[:3])
        index = int(path[3])
        masks = list(get_value(values, group_path) or ())
        points = change.value.get("points") if isinstance(change.value, dict) else change.value
        if points is None:
            del self._paths_by_id[change.path[3]]
            for later_index in range(index + 1, len(masks)):
                self._move_entity((*group_path, str(later_index)), (*group_path, str(later_index - 1)))
        masks[index : index + 1] = [] if points is None else [points]
        return Change(path=list(group_path), value=masks or None)

    def _move_entity(self, old_path: KeyPath, new_path: KeyPath) -> None:
        for entity_id, path in self._paths_by_id.items():
            if path[: len(old_path)] == old_path:
                self._paths_by_id[entity_id] = new_path + path[len(old_path) :]


def _iter_masks(site: Site) -> Iterator[tuple[KeyPath, object]]:
    for camera_name, camera in site.cameras.items():
        for group in MASK_GROUPS:
            for index, points in enumerate(getattr(camera, group)):
                yield ("cameras", camera_name, group, str(index)), points


def _iter_paths(site: Site) -> Iterator[KeyPath]:
    for camera_name, camera in site.cameras.items():
        yield ("cameras", camera_name)
        for group in NAMED_GROUPS:
            yield from (("cameras", camera_name, group, name) for name in getattr(camera, group))
    yield from (path for path, _ in _iter_masks(site))
