"""usage: check_includes.py FOLDER: a layer includes only from itself and from those below it."""
import pathlib
import re
import sys
from collections.abc import Iterator

LAYERS = ["cli", "admin", "control", "worker", "health", "discovery", "routing", "config", "io",
          "steering", "proto", "base"]
# Headers that one layer alone may include, by how they begin.
OWNERS = {"liburing": "io", "libconfig": "config", "bpf/": "steering"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.*?)[>"]')


def objection(layer: str, header: str, quoted: bool) -> str | None:
    owner = next((owner for start, owner in OWNERS.items() if header.startswith(start)), None)
    if owner:
        return None if owner == layer else f"only {owner}/ may include it"
    allowed = LAYERS[LAYERS.index(layer):] if layer in LAYERS else LAYERS
    if quoted and header.split("/")[0] not in allowed:
        return f"{layer}/ may include only from {', '.join(allowed)}"
    return None


def violations(root: pathlib.Path) -> Iterator[str]:
    for path in sorted(root.rglob("*.[ch]")):
        layer = path.parent.name
        if path.parent != root and layer not in LAYERS:
            yield f"{path}: {layer} is not in the list of layers"
        for number, line in enumerate(path.read_text().splitlines(), 1):
            match = INCLUDE.match(line)
            if match and (why := objection(layer, match[2], match[1] == '"')):
                yield f"{path}:{number}: {match[2]}: {why}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(pathlib.Path(sys.argv[1]))) or 0)
