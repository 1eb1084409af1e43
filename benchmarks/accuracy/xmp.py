"""Agreement of the XMP reader and writer with ExifTool. Run `python -m benchmarks.accuracy.xmp`."""

import json
import subprocess
import tempfile
import time
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from benchmarks.datasets import get_data_directory
from benchmarks.tables import format_table
from facespan.media.image.decoding import read_image
from facespan.media.image.header import read_image_header
from facespan.records import Box
from facespan.xmp.packet import parse_packet
from facespan.xmp.reader import read_image_regions
from facespan.xmp.regions import parse_face_regions
from facespan.xmp.sidecar_files import SidecarFinder
from facespan.xmp.sidecar_writer import ExportedFace, write_sidecar

NAMES = "Ada", "김민준", "Ольга", "محمد", "王芳", "Zoë & <O'Neil>", "𠮷田", "अनु"
FACE_BOX = Box(30, 10, 20, 40)
_EXPORTED_TAGS = "XMP-mwg-rs:", "XMP-facespan:", "XMP-dc:Subject", "XMP-iptcExt:PersonInImage"


class SoleExporter:
    """The only gallery that writes to a directory."""

    def get_export_id(self):
        return 1

    def may_remove(self, record, face_index):
        return True

    def may_overrule(self, name, face_index, is_correction):
        return not is_correction

    def is_erased(self, name):
        return False


def write_names(path: Path, *faces: tuple) -> bool | None:
    """Export `faces`, which are the arguments of `ExportedFace`, without a gallery."""
    exported = [ExportedFace(*face) for face in faces]
    return write_sidecar(path, exported, SoleExporter(), SidecarFinder())


def run_exiftool(*arguments: object) -> list[dict]:
    """Return the structured XMP tags that ExifTool reads from each file in `arguments`."""
    command = ["exiftool", "-j", "-struct", "-n", "-G1", "-XMP:all", *map(str, arguments)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def list_expected_regions(entry: dict) -> list[tuple[str, str, list[float]]]:
    """List the schema, name and centered area of each face in an entry of `expected.json`."""
    regions = [
        ("mwg", region.get("Name", ""), [float(region["Area"][key]) for key in "XYWH"])
        for region in entry.get("RegionInfo", {}).get("RegionList", [])
        if region.get("Type") == "Face"
    ]
    for region in entry.get("RegionInfoMP", {}).get("Regions", []):
        if "Rectangle" in region:
            x, y, width, height = map(float, region["Rectangle"].split(","))
            area = [x + width / 2, y + height / 2, width, height]
            regions.append(("microsoft", region.get("PersonDisplayName", ""), area))
    return regions


def count_read_regions(directory: Path) -> tuple[int, int, int]:
    """Return the counts of ExifTool's face regions, of ours, and of those that agree."""
    expected_count = read_count = equal_count = 0
    for entry in json.loads((directory / "expected.json").read_text(encoding="utf-8")):
        path = directory / entry["SourceFile"]
        packets = (
            [path.read_bytes()] if path.suffix == ".xmp" else read_image_header(path).xmp_packets
        )
        regions = [
            r for packet in packets for r in parse_face_regions(parse_packet(packet)).values()
        ]
        expected = list_expected_regions(entry)
        expected_count += len(expected)
        read_count += len(regions)
        equal_count += sum(
            (region.schema, region.name) == (schema, name) and np.allclose(region.area, area)
            for region, (schema, name, area) in zip(regions, expected, strict=False)
        )
    return expected_count, read_count, equal_count


def write_marked_image(path: Path, orientation: int, **options: object) -> Box:
    """Write an image with `FACE_BOX` white in its stored pixels; return that box when upright."""
    image = Image.new("RGB", (160, 96))
    x, y, width, height = FACE_BOX
    image.paste("white", (x, y, x + width, y + height))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if path.suffix == ".heic":
        import pillow_heif

        file = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
        file.save(path, exif=exif.tobytes(), **options)
    else:
        image.save(path, exif=exif, **options)
    rows, columns = np.nonzero(read_image(path)[..., 0] > 128)
    left, top = int(columns.min()), int(rows.min())
    return Box(left, top, int(columns.max()) + 1 - left, int(rows.max()) + 1 - top)


def count_correct_sidecars(directory: Path) -> int:
    """Export one face in each of the 8 orientations; count those that ExifTool reads right."""
    for orientation, name in enumerate(NAMES, 1):
        path = directory / f"{orientation}.jpg"
        write_names(path, (write_marked_image(path, orientation), name))
    correct_count = 0
    for name, tags in zip(NAMES, run_exiftool(*sorted(directory.glob("*.xmp"))), strict=True):
        region_info = tags["XMP-mwg-rs:RegionInfo"]
        (region,) = region_info["RegionList"]
        area = [float(region["Area"][key]) for key in "XYWH"]
        correct_count += (
            [region["Name"]]
            == tags["XMP-dc:Subject"]
            == tags["XMP-iptcExt:PersonInImage"]
            == [name]
            and region_info["AppliedToDimensions"] == {"W": 160, "H": 96, "Unit": "pixel"}
            and np.allclose(area, [40 / 160, 30 / 96, 20 / 160, 40 / 96], atol=1e-6)
        )
    return correct_count


def count_preserved_packets(source_directory: Path, directory: Path) -> tuple[int, int]:
    """Export a face into each real packet; count the packets, and those with no other change."""
    packets = [path.read_bytes() for path in sorted(source_directory.rglob("*.xmp"))]
    for path in sorted(source_directory.rglob("*.jpg")):
        packets += read_image_header(path).xmp_packets
    images = [directory / f"{index:03}.png" for index in range(len(packets))]
    sidecars = [Path(f"{image}.xmp") for image in images]
    for image, sidecar, packet in zip(images, sidecars, packets, strict=True):
        Image.new("L", (160, 96)).save(image)
        sidecar.write_bytes(packet)
    readings = [run_exiftool(*sidecars)]
    for faces in ([(Box(0, 0, 4, 4), "김민준")], []):
        for image in images:
            write_names(image, *faces)
        readings.append(run_exiftool(*sidecars))

    for tags in chain.from_iterable(readings):  # an export states the size of its image
        tags.get("XMP-mwg-rs:RegionInfo", {}).pop("AppliedToDimensions", None)

    def omit_exported_tags(tags: dict) -> dict:
        return {key: value for key, value in tags.items() if not key.startswith(_EXPORTED_TAGS)}

    return len(packets), sum(
        omit_exported_tags(before) == omit_exported_tags(exported)
        and "김민준" in exported["XMP-dc:Subject"]
        and all(reverted.get(key) == value for key, value in before.items())
        for before, exported, reverted in zip(*readings, strict=True)
    )


def measure_milliseconds(source_directory: Path, directory: Path) -> tuple[float, float]:
    """Return the CPU time to read the regions of a real photo, and to write a new sidecar."""
    paths = sorted(source_directory.rglob("*.jpg"))
    links = [directory / f"{index}.jpg" for index in range(len(paths))]
    for link, path in zip(links, paths, strict=True):
        link.symlink_to(path)
    times = [time.process_time()]
    for function in (read_image_regions, lambda path: write_names(path, (FACE_BOX, "Ada"))):
        for link in links:
            function(link)
        times.append(time.process_time())
    read_time, write_time = np.diff(times) * 1000 / len(paths)
    return read_time, write_time


def main() -> None:
    """Print the results."""
    source_directory = get_data_directory() / "data" / "xmp-regions"
    expected_count, read_count, equal_count = count_read_regions(source_directory)
    with tempfile.TemporaryDirectory() as root:
        directories = [Path(tempfile.mkdtemp(dir=root)) for _ in range(3)]
        correct_count = count_correct_sidecars(directories[0])
        packet_count, preserved_count = count_preserved_packets(source_directory, directories[1])
        read_time, write_time = measure_milliseconds(source_directory, directories[2])
    rows = [
        ("Regions read as ExifTool reads them", f"{equal_count} of {expected_count}"),
        ("Regions that ExifTool does not read", read_count - equal_count),
        ("Written sidecars with the right box and name", f"{correct_count} of {len(NAMES)}"),
        ("Packets with no other field changed", f"{preserved_count} of {packet_count}"),
        ("Reading a photo's regions, ms", read_time),
        ("Writing a sidecar, ms", write_time),
    ]
    print(format_table(["Check", "Result"], rows))


if __name__ == "__main__":
    main()
